"""All that `sfdist.load` needs: the networks, the policy and the agent that acts."""

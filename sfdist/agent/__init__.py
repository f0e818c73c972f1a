"""Universal successor features: the networks, the agent that acts and the learner that trains."""

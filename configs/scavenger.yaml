# Gather or avoid two types of object. Read the undiscounted returns, whose ceiling is 5.
gamma: 0.9
total_steps: 2_000_000
env:
  id: sfdist/Scavenger-v0
tasks:
  kind: sphere
network:
  encoder: mlp # the view is centred on the agent, so each cell has its own meaning
replay:
  samples_per_insert: 8
evaluation:
  tasks: [[-1, 1], [0, 1], [0.5, 0.5], [1, 0], [1, -1]]
  episodes: 200

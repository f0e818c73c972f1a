# Gather or avoid two types of object. Read the undiscounted returns, whose ceiling is 5.
gamma: 0.9
env:
  id: sfdist/Scavenger-v0
tasks:
  kind: sphere
evaluation:
  tasks: [[-1, 1], [0, 1], [0.5, 0.5], [1, 0], [1, -1]]
  episodes: 200

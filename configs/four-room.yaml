# Collect or avoid three kinds of item on the way to a goal. Scored against the exact optimum.
gamma: 0.95
total_steps: 900_000
env:
  id: four-room-v0
tasks:
  kind: sphere
evaluation:
  episodes: 1 # the environment is deterministic
  every_steps: 225_000

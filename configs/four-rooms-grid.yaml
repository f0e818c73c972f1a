# Learn features with no reward, then walk to any of the 152 cells. Scored against the exact optimum.
gamma: 0.95
total_steps: 400_000
env:
  id: sfdist/FourRoomsGrid-v0
features:
  kind: laplacian
evaluation:
  goals: all
  episodes: 4
  every_steps: 150_000

# Five kinds of reward-free features on the same data, scored on every goal of the grid.
# First write the data: sfdist collect four-rooms-grid out=data/grid steps=2e5
overrides:
  data.path: data/grid
  env.id: sfdist/FourRoomsGrid-v0
  evaluation: {goals: all, episodes: 4}
  collectors.count: 0 # a trial is one process, so one runs on each core
parameters:
  features.kind: {values: [fb, laplacian, hilp, td_jepa, random]}
seeds: [0, 1, 2]

# The four methods of zero-shot RL and random features, on one data set of dm_control's walker.
# First write the data: sfdist collect walker out=data/walker steps=1e6
overrides:
  data.path: data/walker
  env: {id: sfdist/ControlSuite-v0, kwargs: {domain: walker}}
  gamma: 0.98
  total_updates: 12_000
  features.dim: 50
  evaluation: {episodes: 10, labelled_steps: 50_000, every_steps: 6000}
  collectors.count: 0 # a trial is one process, so one runs on each core
parameters:
  features.kind: {values: [fb, hilp, laplacian, td_jepa, random]}
metric: {name: eval/undiscounted_return, goal: maximize}
seeds: [0, 1, 2]

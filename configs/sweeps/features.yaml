# Four kinds of features on deep-sea-treasure, three seeds each.
base: deep-sea-treasure
overrides:
  total_steps: 6e4
  evaluation.every_steps: 1e4
  collectors.count: 0 # a trial is one process, so one runs on each core
parameters:
  features.kind: {values: [given, reward, model, laplacian]}
  seed: {values: [0, 1, 2]}

# Four kinds of features on deep-sea-treasure, three seeds each.
overrides:
  env.id: deep-sea-treasure-v0
  gamma: 0.99
  tasks.kind: simplex
  replay.samples_per_insert: 16
  evaluation.episodes: 1
  network: {hidden: [256, 256]} # with the next two lines, so that `given` trains as the rest do
  collectors.redraw: 0
  learner: {optimiser: adam, batch_size: 256, learning_rate: 2e-3, trace_steps: 1}
  total_steps: 6e4
  evaluation.every_steps: 1e4
  collectors.count: 0 # a trial is one process, so one runs on each core
parameters:
  features.kind: {values: [given, reward, model, laplacian]}
  seed: {values: [0, 1, 2]}

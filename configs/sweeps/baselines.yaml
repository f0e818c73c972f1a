# The default agent and five baselines on four-room, with the same budget and test tasks.
base: four-room
overrides:
  total_steps: 1.5e5
  evaluation.every_steps: 5e4
  collectors.count: 0 # a trial is one process, so one runs on each core
parameters:
  baseline: {values: [none, printed, uvfa, per_task, best_at_start, test_task]}
  seed: {values: [0, 1, 2]}

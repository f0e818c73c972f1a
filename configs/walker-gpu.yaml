# The preset `walker` with more data, wider layers and larger batches, for a GPU and a dozen CPU cores.
gamma: 0.98
total_steps: 4_000_000
env:
  id: sfdist/ControlSuite-v0
  kwargs: {domain: walker}
features:
  kind: fb
  dim: 50
  learning_rate: 2.0e-4
network:
  hidden: [1024, 1024]
collectors:
  count: auto
  explore: rnd
  envs: 32
  epsilon: 0.4
replay:
  capacity: 4_100_000
  samples_per_insert: 44
learner:
  batch_size: 1024
  learning_rate: 4.0e-4
evaluation:
  episodes: 10
  labelled_steps: 50_000
  every_steps: 1_000_000

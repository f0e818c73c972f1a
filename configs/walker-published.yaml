# The walker at the sizes of Touati et al. (2023), for a GPU: a million updates on five million steps.
gamma: 0.98
total_steps: 5_000_000
env:
  id: sfdist/ControlSuite-v0
  kwargs: {domain: walker}
features:
  kind: fb
  dim: 50
  learning_rate: 1.0e-4
  kwargs: {orthonormality: 1}
method:
  kwargs:
    schedule: constant
    actor_every: 1
    updates_per_batch: 1
    pessimism: 0
    output_scale: 1
    waves: 0
    reward_share: 0
network:
  hidden: [1024, 1024]
collectors:
  explore: rnd
  envs: 32
  epsilon: 0.4
replay:
  capacity: 5_100_000
  samples_per_insert: 204.8
learner:
  batch_size: 1024
  learning_rate: 1.0e-4
  target_rate: 0.01
  value_loss_weight: 0
evaluation:
  episodes: 10
  labelled_steps: 10_000

# dm_control's walker. It explores with no reward, and is then told of four: stand, walk, run and flip.
gamma: 0.98
total_steps: 950_000
env:
  id: sfdist/ControlSuite-v0
  kwargs: {domain: walker}
features:
  kind: fb
  dim: 32
  learning_rate: 3.0e-4
collectors:
  explore: rnd
  envs: 32
  epsilon: 0.4
replay:
  samples_per_insert: 26
evaluation:
  episodes: 10
  labelled_steps: 50_000

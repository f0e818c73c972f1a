# Pick one of 64 fruits, each with six nutrients. Scored against the exact Pareto front.
gamma: 0.99
total_steps: 80_000
env:
  id: fruit-tree-v0
tasks:
  kind: simplex
network:
  hidden: [128, 128]
replay:
  samples_per_insert: 16
learner:
  learning_rate: 6e-3
  target_rate: 0.3
  z_spread: 0.1
  trace_steps: 8
evaluation:
  episodes: 1 # the environment is deterministic

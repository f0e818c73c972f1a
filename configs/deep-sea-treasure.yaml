# Trade treasure against time. Scored against the exact Pareto front.
gamma: 0.99
total_steps: 150_000
env:
  id: deep-sea-treasure-v0
tasks:
  kind: simplex
replay:
  samples_per_insert: 16
evaluation:
  episodes: 1 # the environment is deterministic

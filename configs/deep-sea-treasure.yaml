# Trade treasure against time. Scored against the exact Pareto front.
gamma: 0.99
total_steps: 50_000
env:
  id: deep-sea-treasure-v0
tasks:
  kind: simplex
network:
  hidden: [64, 64]
gpi:
  candidates: task
collectors: # the deepest treasure takes 19 undisturbed steps
  epsilon: 0.2
  redraw: 0
replay:
  samples_per_insert: 16
learner:
  batch_size: 256
  learning_rate: 6e-3
  target_rate: 0.3
evaluation:
  episodes: 1 # the environment is deterministic
  every_steps: 50_000 # only at the end, as an early agent's episodes are long

# The cheetah under MORL-FB's protocol, for a GPU. Read the undiscounted return. It needs the extra `mujoco`.
gamma: 0.99
total_steps: 3_000_000
env:
  id: mo-halfcheetah-v4
tasks:
  kind: simplex
network:
  hidden: [256, 256]
collectors:
  count: auto
replay:
  samples_per_insert: 90
learner:
  batch_size: 1024
  trace_steps: 1
gpi:
  candidates: task
evaluation:
  num_tasks: 100
  episodes: 5
  every_steps: 1_600_000

# Hop far and high on little energy. Read the undiscounted return. It needs the extra `mujoco`.
gamma: 0.99
total_steps: 400_000
env:
  id: mo-hopper-v5
tasks:
  kind: simplex
learner:
  trace_steps: 8 # a fall comes many steps after its cause
evaluation:
  episodes: 5
  every_steps: 100_000
  tasks: [
    [1, 0, 0], [0.6667, 0.3333, 0], [0.6667, 0, 0.3333], [0.3333, 0.6667, 0], [0.3333, 0.3333, 0.3333],
    [0.3333, 0, 0.6667], [0, 1, 0], [0, 0.6667, 0.3333], [0, 0.3333, 0.6667], [0, 0, 1],
  ]

# Run fast on little energy. Read the expected utility. It needs the extra `mujoco`.
gamma: 0.99
total_steps: 440_000
env:
  id: mo-halfcheetah-v4 # the version of the published figures
tasks:
  kind: simplex
network:
  hidden: [256, 256]
learner:
  trace_steps: 1
evaluation:
  episodes: 5
  every_steps: 150_000
  tasks: [
    [1, 0], [0.95, 0.05], [0.9, 0.1], [0.85, 0.15], [0.8, 0.2], [0.75, 0.25], [0.7, 0.3],
    [0.65, 0.35], [0.6, 0.4], [0.55, 0.45], [0.5, 0.5], [0.45, 0.55], [0.4, 0.6], [0.35, 0.65],
    [0.3, 0.7], [0.25, 0.75], [0.2, 0.8], [0.15, 0.85], [0.1, 0.9], [0.05, 0.95], [0, 1],
  ]

# Fetch two ores on little fuel. Scored against an approximate front, so a score may pass 100%.
gamma: 0.98
total_steps: 1_500_000
env:
  id: minecart-v0
tasks:
  kind: simplex
network:
  hidden: [128, 128]
gpi:
  candidates: task
collectors: # ore is first found by chance, late in long random episodes
  envs: 128
  epsilon: 1
  redraw: 0
learner:
  target_rate: 0.3
  z_spread: 0.1
  trace_steps: 8
evaluation:
  episodes: 5
  every_steps: 500_000 # an early agent's episodes are long

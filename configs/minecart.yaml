# Fetch two ores on little fuel. Scored against an approximate front, so a score may pass 100%.
gamma: 0.98
env:
  id: minecart-v0
tasks:
  kind: simplex
collectors: # ore is first found by chance, late in long random episodes
  envs: 128
  epsilon: 1
learner:
  target_rate: 0.3

# Steer a point mass under four quadratic costs. Scored against the Riccati equation's optimum.
gamma: 0.9
total_steps: 56_000
env:
  id: sfdist/LinearQuadratic-v0
tasks:
  kind: simplex
collectors:
  epsilon: 0.2
learner:
  learning_rate: 0.006
  value_loss_weight: 0.3
evaluation:
  episodes: 5
  every_steps: 28_000

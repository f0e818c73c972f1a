# A random search, in which the trials that lag on validation tasks stop early.
base: four-room
overrides:
  collectors.count: 0
method: random
num_samples: 12
seeds: [0, 1, 2]
parameters:
  learner.learning_rate: {distribution: log_uniform_values, min: 3e-4, max: 1e-2}
  learner.target_rate: {distribution: q_uniform, min: 0.01, max: 0.2, q: 0.01}
early_terminate: {type: asha, min_steps: 1e5, eta: 2}

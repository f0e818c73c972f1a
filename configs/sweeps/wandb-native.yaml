# For `wandb sweep`, then `wandb agent`. W&B's server picks the values, so this is W&B's format.
project: sfdist
method: bayes
metric: {name: eval/score, goal: maximize}
command: ["${env}", sfdist, train, deep-sea-treasure, collectors.count=0, "${args}"]
parameters:
  learner.learning_rate: {distribution: log_uniform_values, min: 0.0003, max: 0.01}
  network.hidden: {values: [[128, 128], [256, 256]]}
  seed: {values: [0, 1, 2]}

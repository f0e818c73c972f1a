# For several learners on any environment: sfdist train large-batch learner.count=4 env.id=...
# The learning rate and the target's rate follow the batch, whichever size you give it.
learner:
  batch_size: 2048
  reference_batch_size: 512

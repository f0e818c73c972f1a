run_dir: /runs/four-room-gpus # a retry resumes here, so give each experiment its own
total_steps: 8e6
env:
  id: four-room-v0
learner:
  count: 4
  device: cuda
  batch_size: 2048
  reference_batch_size: 512
collectors:
  count: 5
  cpus: 1
evaluation:
  episodes: 1

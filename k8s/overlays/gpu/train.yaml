run_dir: /runs/four-room-gpu # a retry resumes here, so give each experiment its own
total_steps: 2e6
env:
  id: four-room-v0
learner:
  device: cuda
collectors:
  count: 5
  cpus: 1
evaluation:
  episodes: 1

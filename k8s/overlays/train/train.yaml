run_dir: /runs/four-room # a retry resumes here, so give each experiment its own
env:
  id: four-room-v0
evaluation:
  episodes: 1

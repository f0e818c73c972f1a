run_dir: s3://your-bucket/four-room # a retry resumes here, so give each experiment its own
env:
  id: four-room-v0
evaluation:
  episodes: 1

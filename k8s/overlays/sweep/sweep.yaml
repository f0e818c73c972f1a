run_dir: /runs/spread # a retry resumes here, so give each sweep its own
overrides:
  env.id: four-room-v0 # or module:Id, from the package in your image
  collectors.count: 0 # a trial is one process, so a worker runs two
parameters:
  learner.z_spread: {values: [0.1, 0.3]}
  seed: {values: [0, 1, 2, 3, 4]}

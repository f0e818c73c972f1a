# Pick up a key or a ball, whichever the task wants. It needs the extra `minigrid`.
# To learn from pixels, add env.wrappers=[minigrid.wrappers:RGBImgPartialObsWrapper].
gamma: 0.9
total_steps: 150_000
env:
  id: MiniGrid-Fetch-6x6-N2-v0
  max_episode_steps: 50
  cumulants: sfdist.envs.minigrid:key_and_ball
evaluation:
  tasks: [[1, 0], [0, 1], [1, -1], [-1, 1], [1, 1]]
  episodes: 100

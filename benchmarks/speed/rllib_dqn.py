"""Environment steps a second, ours against RLlib's DQN, each in one process on one thread.

Both play four-room with 32 environments, two 256-wide layers, a batch of 256 and 32 rows replayed
for each step. DQN learns one fixed task, with a dueling head and no double pass, as we do.
"""

import tempfile
import time

import mo_gymnasium
import numpy as np
import ray
import torch
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.tune import register_env

from benchmarks import measured
from benchmarks.common import metrics, parser
from benchmarks.results import Table

IS_TINY = parser(__doc__, has_tiny=True).parse_args().tiny
ENVS, BATCH, ROWS_PER_STEP, WARMUP = 32, 256, 32, 1024
SECONDS, OUR_STEPS = (1, 3000) if IS_TINY else (20, 16_000)


def one_task(_):
    import gymnasium as gym

    env = mo_gymnasium.wrappers.LinearReward(mo_gymnasium.make("four-room-v0"), np.ones(3))
    return gym.wrappers.DtypeObservation(env, np.float32)


def dqn():
    register_env("one task", one_task)
    model = DefaultModelConfig(fcnet_hiddens=[256, 256], head_fcnet_hiddens=[])
    config = (
        DQNConfig()
        .environment("one task")
        .env_runners(num_env_runners=0, num_envs_per_env_runner=ENVS, rollout_fragment_length=1)
        .rl_module(model_config=model)
        .training(
            train_batch_size_per_learner=BATCH,
            training_intensity=ROWS_PER_STEP,
            num_steps_sampled_before_learning_starts=WARMUP,
            replay_buffer_config={"type": "EpisodeReplayBuffer", "capacity": 1_000_000},
            double_q=False,
        )
        .reporting(min_sample_timesteps_per_iteration=256, min_time_s_per_iteration=0)
    )
    algorithm = config.build_algo()

    def advance():
        result = algorithm.train()
        learned = result.get("learners", {}).get("__all_modules__", {})
        rows = learned.get("num_module_steps_trained_lifetime", 0)
        return np.array([result["num_env_steps_sampled_lifetime"], rows, time.perf_counter()])

    while not (first := advance())[1]:
        pass
    while (last := advance())[2] < first[2] + SECONDS:
        pass
    algorithm.stop()
    steps, rows, seconds = last - first
    return steps / seconds, rows / steps


def ours(*settings):
    shape = f"learner.batch_size={BATCH}", "network.hidden=[256, 256]", f"collectors.envs={ENVS}"
    pace = f"replay.samples_per_insert={ROWS_PER_STEP}", f"total_steps={OUR_STEPS}"
    quiet = "evaluation.every_steps=1e9", "evaluation.num_tasks=1", "collectors.count=0"
    with tempfile.TemporaryDirectory() as run_dir:
        measured.train(run_dir, "", *shape, *pace, *quiet, *settings)
        lines = [line for line in metrics(run_dir) if "system/steps_per_s" in line]
    first, last = lines[len(lines) // 4], lines[-1]
    steps, updates, seconds = (last[key] - first[key] for key in ("env_steps", "updates", "wall_s"))
    return steps / seconds, updates * BATCH / steps


torch.set_num_threads(1)
ray.init("local", num_cpus=1, include_dashboard=False)
theirs = dqn()
ray.shutdown()
table = Table("rllib-dqn", "Agent", "Steps/s", "Rows replayed a step", "Over DQN")
for name, (rate, ratio) in {
    "RLlib's DQN": theirs,
    "sfdist": ours(),
    "sfdist with DQN's Adam and fp32": ours("learner.optimiser=adam", "learner.precision=fp32"),
}.items():
    table.row(name, f"{rate:,.0f}", f"{ratio:.1f}", f"{rate / theirs[0]:.1f}")

"""A run on a data set: what it must have, and which episodes go to each shard or are held out."""

from collections.abc import Callable

import numpy as np

from sfdist.agent.features.phi import learned_kind
from sfdist.base.errors import InputError
from sfdist.base.state import State
from sfdist.config.schema import TASK_KEYS, Config, EnvConfig
from sfdist.data.replay import Replay
from sfdist.data.sampling import Windows
from sfdist.data.sets.dataset import Dataset, StoredSteps
from sfdist.evaluation.suite import Suite

_HELD_OUT_EVERY = 20  # episodes
_ROLLOUT_STEPS = 2**16


class StoredReplay(Replay):
    """Filled once. A checkpoint leaves out its rows, as they can be read again."""

    def __init__(
        self,
        data: Dataset,
        ranges: np.ndarray,
        windows: Windows,
        device: str = "cpu",
        draw_tasks: Callable[[int], np.ndarray] | None = None,
    ) -> None:
        """Files do not say which tasks were played, so each step may be given a drawn one."""
        super().__init__(data.spec, capacity := rows_for(ranges), windows, device)
        source = StoredSteps(data, ranges)
        while source.steps_left:
            rollout = source.take(min((capacity - 1) // 2, _ROLLOUT_STEPS))
            if draw_tasks:
                rollout.transitions.task[:] = draw_tasks(len(rollout.transitions))
            self.add(rollout)

    def state_dict(self) -> State:
        return {}


def rows_for(ranges: np.ndarray) -> int:
    """One for each step and each episode's end, and a spare one so that the ring never turns."""
    return int(np.diff(ranges).sum()) + len(ranges) + 1


def split(config: Config, data: Dataset) -> tuple[list[np.ndarray], np.ndarray]:
    """The ranges of steps [episodes, 2] for each shard, and those that are held out."""
    stops = data.lengths.cumsum()
    ranges, held_out = np.column_stack([stops - data.lengths, stops]), np.zeros((0, 2), np.int64)
    if config.env.id is None:
        if stops[-1] == 1:
            raise InputError(f"data.path: {data.path} has one step, so none can be held out")
        if len(ranges) == 1:
            cut = stops[0] - max(stops[0] // _HELD_OUT_EVERY, 1)
            ranges = np.array([[0, cut], [cut, stops[0]]])
        is_held = np.arange(len(ranges))[::-1] % _HELD_OUT_EVERY == 0
        ranges, held_out = ranges[~is_held], ranges[is_held]
    if (shards := config.replay.shards) > len(ranges):
        raise InputError(
            f"replay.shards: {shards} shards need as many episodes, but there are {len(ranges)}"
        )
    return [ranges[index::shards] for index in range(shards)], held_out


def require_fitting_keys(config: Config) -> None:
    """A key that cannot act is refused, or a user would think that it had."""
    if not config.data.path:
        for key, is_set in (
            ("total_updates", config.total_updates),
            ("data.support", config.data != type(config.data)()),
        ):
            if is_set:
                raise InputError(f"{key}: is for a run on a data set, but data.path is not set")
        return
    if config.env.action_mask:
        raise InputError("env.action_mask: data sets hold no masks; data.support stands in for one")
    if config.baseline != "none":
        raise InputError(f"baseline: {config.baseline} collects its own steps, so unset data.path")
    if config.env.id is None:
        plain = EnvConfig(id=None, max_episode_steps=config.env.max_episode_steps)
        idle = [f"env.{name}" for name, value in config.env if value != getattr(plain, name)]
        idle += [key for key in TASK_KEYS if getattr(config.evaluation, key.split(".")[1])]
        for key in idle[:1]:
            raise InputError(f"{key}: needs an env.id, in which to evaluate")


def require_episodes(config: Config, data: Dataset, windows: Windows) -> None:
    """Shuffled rows are read as episodes of one step, which is sound only for one-step losses."""
    needs_goals = windows.goal_horizon is not None
    is_shuffled = ((data.lengths == 1).sum() - data.terminations) * 2 > data.lengths.sum()
    if is_shuffled and (needs_goals or config.network.memory != "none"):
        key = "features.kind" if needs_goals else "network.memory"
        raise InputError(
            f"{key}: needs steps in their order, but most rows of {data.path} do not follow the "
            "one before"
        )


def require_rewards(config: Config, data: Dataset, suite: Suite | None) -> None:
    features, found = config.features, f"data.path: {data.path} has "
    found += f"rewards of size {data.reward_size}" if data.reward_size else "no rewards"
    if suite and data.reward_size:
        found += f", where {config.env.id} has {data.spec.num_cumulants}"
    if not features.is_learned and not suite and data.reward_size == 1:
        raise InputError(
            f"{found}, but features.kind=given needs a vector. Set features.kind=reward to learn "
            "the data's own task, or features.kind=fb to learn any"
        )
    if data.has_rewards:
        return
    if not features.is_learned or learned_kind(features).needs_rewards:
        raise InputError(
            f"{found}, but features.kind={features.kind} learns from the cumulants. "
            "features.kind=fb needs no rewards"
        )
    if suite and suite.weights is not None:
        raise InputError(
            f"{found}, so w cannot be inferred for tasks that weigh the cumulants. "
            "Set evaluation.goals, evaluation.reward or evaluation.transitions"
        )

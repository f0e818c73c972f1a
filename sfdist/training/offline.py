"""A run on a data set: what it must have, and which steps go to each shard or are held out."""

import numpy as np

from sfdist.agent.features.phi import is_reward_free
from sfdist.base.errors import InputError
from sfdist.config.schema import TASK_KEYS, Config, DataConfig, EnvConfig
from sfdist.data.sampling import Windows
from sfdist.data.sets.dataset import Dataset
from sfdist.data.transitions import Transitions
from sfdist.envs.factory import EnvFactory
from sfdist.evaluation.suite import Suite
from sfdist.training.comparison import Extent, pays_otherwise
from sfdist.training.labelled import relabelled
from sfdist.training.probe import World

_HELD_OUT_EVERY = 20  # steps
_TRIES = 50  # that support an action where `data.support` is a half
_MOST_REGIONS = 100  # of states, over each of which a network is taken to generalise
_LEAST_CHANCE = 0.005  # a network may give this much to an action that was never taken


def held_out_steps(config: Config, data: Dataset) -> int:
    return max(data.steps // _HELD_OUT_EVERY, 1) if config.env.id is None else 0


def held_out(config: Config, data: Dataset) -> Dataset:
    return data.only(_is_held_out(config, data))


def shard(config: Config, data: Dataset, index: int) -> Dataset:
    """The episodes that are not held out are dealt in turn."""
    if data.steps == held_out_steps(config, data):
        raise InputError(f"data.path: {data.path} has one step, so none can be held out")
    data = data if config.env.id else data.only(~_is_held_out(config, data))
    if (shards := config.replay.shards) == 1:
        return data
    if shards > len(lengths := data.lengths):
        raise InputError(
            f"replay.shards: {shards} shards need as many episodes, but there are {len(lengths)}"
        )
    return data.only(np.repeat(np.arange(len(lengths)) % shards == index, lengths))


def _is_held_out(config: Config, data: Dataset) -> np.ndarray:
    """Whole episodes from all over the data, and the end of one more to make up the number."""
    lengths, wanted = data.lengths, held_out_steps(config, data)
    backwards = np.arange(len(lengths))[::-1]
    order = np.concatenate([backwards[k::_HELD_OUT_EVERY] for k in range(_HELD_OUT_EVERY)])
    fitting = lengths[order].cumsum().searchsorted(wanted, "right")
    (is_whole := np.zeros(len(lengths), bool))[order[:fitting]] = True
    steps, stop = np.repeat(is_whole, lengths), lengths[: order[fitting] + 1].sum()
    steps[stop - (wanted - lengths[is_whole].sum()) : stop] = True
    return steps


def least_chance(config: Config, data: Dataset) -> float:
    """An action that the data takes this often was tried enough in a typical region of states."""
    if (share := config.data.support) in (0, 1):
        return 1
    states = set[bytes]()
    for rows in data.transitions():
        states.update(each.tobytes() for each in np.unique(rows.obs)[:_MOST_REGIONS])
        if len(states) >= _MOST_REGIONS:
            break
    tries, regions = _TRIES * share / (1 - share), min(len(states), _MOST_REGIONS)
    return min(max(tries * regions / data.steps, _LEAST_CHANCE), 1)


def mismatches(data: Dataset, factory: EnvFactory, may_refuse: bool) -> list[str]:
    """Warnings on where the data's observations and the environment's differ."""
    found = Extent.of(data).mismatches(factory, data.spec, rewards_too=False)
    for each in found:
        if each.is_certain and may_refuse:
            raise InputError(f"data.path: {data.path} cannot be from env.id, as {each.text}")
    return [each.text for each in found]


def other_rewards(config: Config, data: Dataset, world: World) -> str | None:
    """A warning, if the run would use stored rewards that the environment does not pay."""
    uses_rewards = world.suite.weights is not None or not is_reward_free(config.features)
    assert data.sample is not None
    if not (uses_rewards and data.has_rewards):
        return None
    if not pays_otherwise(data.sample, world.factory, data.spec.observations):
        return None
    outcome = "The agent learns the stored ones, and is scored on the environment's"
    if is_reward_free(config.features):
        outcome = "So each w is inferred from fresh steps of the environment"
    differ = f"the data's rewards are not those that {world.factory.id} pays for like steps"
    return f"{differ}. {outcome}"


def labelled_by_physics(config: Config, data: Dataset, world: World) -> Transitions | None:
    count = world.suite.labelled_steps
    if not (count and world.has_physics and is_reward_free(config.features)):
        return None
    return relabelled(data.path, data.spec, world.factory, count)


def require_fitting_keys(config: Config) -> None:
    """A key that cannot act is refused, or a user would think that it had."""
    if not config.data.path:
        idle = [
            f"data.{name}" for name, value in config.data if value != getattr(DataConfig(), name)
        ]
        for key in ["total_updates"] * bool(config.total_updates) + idle:
            raise InputError(f"{key}: is for a run on a data set, but data.path is not set")
        return
    if config.env.action_mask:
        raise InputError(
            "env.action_mask: data sets hold no masks, and data.support stands in for one. "
            "Train without it, and give it to sfdist evaluate"
        )
    if config.baseline != "none":
        raise InputError(f"baseline: {config.baseline} collects its own steps, so unset data.path")
    if config.env.id is None:
        useful = config.env.model_dump(include={"max_episode_steps", "cumulant_names"})
        plain = EnvConfig(id=None, **useful)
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
    if not is_reward_free(features):
        raise InputError(
            f"{found}, but features.kind={features.kind} learns from the cumulants. "
            "features.kind=fb needs no rewards"
        )
    if suite and suite.weights is not None:
        raise InputError(
            f"{found}, so w cannot be inferred for tasks that weigh the cumulants. "
            "Set evaluation.goals, evaluation.reward or evaluation.transitions"
        )

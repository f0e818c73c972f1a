"""Whole episodes of one environment, as rows."""

import itertools
import time
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from typing import Any

import numpy as np

from sfdist.base.errors import SfdistError
from sfdist.base.seeding import GlobalRandomness
from sfdist.data.transitions import Transitions
from sfdist.envs.adapter import CumulantEnv, Step
from sfdist.envs.factory import EnvFactory

Policy = Callable[[np.ndarray], Any]  # from one record, as an array of one


def play_episode(
    env: CumulantEnv, seed: int, act: Policy, is_cut: Callable[[int], bool]
) -> Transitions:
    """`is_cut` hears the number of steps so far."""
    records, actions, steps = [env.reset(seed)], [], list[Step]()
    while not (steps and (steps[-1].terminated or steps[-1].truncated or is_cut(len(steps)))):
        actions.append(act(np.array(records[-1:], env.layout.dtype)))
        steps.append(env.step(actions[-1]))
        records.append(steps[-1].obs)
    obs, cumulants = np.array(records, env.layout.dtype), np.array([s.cumulants for s in steps])
    is_last, last = np.arange(len(steps)) == len(steps) - 1, steps[-1]
    ends = is_last & last.terminated, is_last & (last.truncated or not last.terminated)
    return Transitions(obs[:-1], np.array(actions), cumulants, obs[1:], *ends, 0 * cumulants)


def random_episodes(
    factory: EnvFactory, longest: int, seconds: float
) -> Generator[Transitions, None, None]:
    """The same every time, as far as they get in that time. It is for a look at an environment.

    They end at any error, which may come from an action that only this play takes.
    """
    deadline = time.monotonic() + seconds

    def is_cut(steps: int) -> bool:
        return steps == longest or time.monotonic() > deadline

    with suppress(SfdistError), closing(factory.make()) as env:
        for seed in itertools.count():
            rng = np.random.default_rng(seed)
            with GlobalRandomness(seed).active():
                episode = play_episode(env, seed, lambda _, rng=rng: env.random_action(rng), is_cut)  # type: ignore[misc]
            yield episode
            if time.monotonic() > deadline:
                return


def terminates_after(factory: EnvFactory, steps: int) -> bool | None:
    """Whether random episodes that last so long terminate there. None if none does last."""
    with closing(random_episodes(factory, steps, seconds=5)) as episodes:
        lasting = (each for each in itertools.islice(episodes, 20) if len(each) == steps)
        found = [bool(each.terminated[-1]) for each in itertools.islice(lasting, 3)]
    return all(found) if found else None

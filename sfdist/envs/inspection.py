"""Looks for state that an environment holds where the run cannot see it, before any training."""

import contextlib
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np

from sfdist.base.errors import InputError, SfdistError
from sfdist.base.seeding import GlobalRandomness
from sfdist.envs.adapter import CumulantEnv
from sfdist.envs.factory import EnvFactory
from sfdist.envs.layers import NEUTRAL_WRAPPERS, layers, time_limits
from sfdist.tracking.console import say

_STEPS = 10
_SINGLE = "Set env.single_instance=true to keep one live copy in each process"


@dataclass(frozen=True)
class Finding:
    text: str
    is_fatal: bool = False  # the results would surely be wrong


def inspect_or_refuse(factory: EnvFactory, may_refuse: bool) -> list[str]:
    """Prints its warnings, and returns them for the run's summary."""
    found: list[Finding] = []
    # An error may come from an action that only this play takes. If not, the run will meet it.
    with contextlib.suppress(SfdistError):
        for finding in _findings(factory):
            found.append(finding)
    for finding in found:
        if finding.is_fatal and may_refuse:
            raise InputError(f"env.id: {finding.text}")
        say(f"Warning: {finding.text}.")
    return [f"{finding.text}." for finding in found]


def is_random(factory: EnvFactory) -> bool:
    """Whether a few episodes' first steps differ with the seed."""
    with contextlib.suppress(SfdistError), closing(factory.make()) as env:
        if len({tuple(_play(env, seed)) for seed in range(4)}) == 1:
            return False
    return True


def _findings(factory: EnvFactory) -> Iterator[Finding]:
    name = factory.config.id
    if factory.why_single:
        yield Finding(f"{name} is stepped singly, as its batched form fails: {factory.why_single}")
    with closing(factory.make()) as env:
        if (
            inner := min(time_limits(env.gym_env), default=factory.time_limit)
        ) < factory.time_limit:
            yield Finding(
                f"{name} has a TimeLimit wrapper of its own, which ends episodes after {inner:,} "
                f"steps. env.max_episode_steps={factory.time_limit} cannot lengthen them"
            )
        for layer in (each for each in layers(env.gym_env) if _keeps_statistics(each, factory)):
            yield Finding(
                f"{name} has the wrapper {type(layer).__name__}, whose running statistics differ "
                "in every copy and are not saved. Drop it: sfdist does such scaling itself",
                is_fatal=True,
            )
            return
        wrappers = [
            type(w).__name__ for w in layers(env.gym_env)[:-1] if type(w) not in NEUTRAL_WRAPPERS
        ]
        first, generator = _play(env, seed=0), _generator_of(env)
        other, later_generator = _play(env, seed=1), _generator_of(env)
        again = _play(env, seed=0)
    if not factory.has_single_form and first != again:
        yield Finding(
            f"{name} does not repeat from the seed given to reset, so the run's seeds may not "
            "choose its episodes. If it takes a seed only when it is made, as EnvPool does, give "
            "your function an argument batch_seed"
        )
        return
    # Its generator has kept one seed, and has either run on or been made anew from that seed.
    ignores_seed = generator[0] == later_generator[0] not in (None, -1) and (
        first != again or (first == other and generator[1] is not later_generator[1])
    )
    if ignores_seed:
        yield Finding(
            f"{name} ignores the seed given to reset, so the run's seeds do not choose its "
            "episodes. Pass it on, through every wrapper, to super().reset(seed=seed)"
        )
    with closing(factory.make()) as env:
        fresh = _play(env, seed=0)
        if first == fresh != again and not ignores_seed:
            suspects = f", perhaps in {' or '.join(wrappers)}," if wrappers else ""
            yield Finding(
                f"{name} keeps state from one episode to the next{suspects} which each copy "
                "has to itself and no checkpoint holds. So the tests may differ from the training"
            )
        elif first == again != fresh:
            yield Finding(
                f"two copies of {name} differ under the same seed and actions. If its constructor "
                "draws a layout, give it a seed in env.kwargs"
            )
        elif first != again and not (ignores_seed or factory.config.single_instance):
            yield Finding(
                f"{name} does not repeat from its seed, so its copies cannot be checked. If they "
                f"share one simulator, the results will be wrong. {_SINGLE} in that case"
            )
        if not factory.config.single_instance:
            yield from _beside_another(
                factory, env, first if first == again == fresh else None, first != other
            )


def _beside_another(
    factory: EnvFactory, env: CumulantEnv, alone: list[bytes] | None, is_random: bool
) -> Iterator[Finding]:
    name = factory.config.id
    try:
        second = factory.make()
    except SfdistError as error:
        cause = str(error).splitlines()[-1]
        yield Finding(f"a second copy of {name} cannot be made ({cause}). {_SINGLE}", is_fatal=True)
        return
    with closing(second):
        if alone and _play(env, seed=0, between=lambda: _play(second, seed=1, steps=2)) != alone:
            # If they share only a random generator, their episodes are other ones, but sound.
            yield Finding(
                f"copies of {name} share state, so one disturbs another. {_SINGLE}", not is_random
            )


def _play(
    env: CumulantEnv, seed: int, steps: int = _STEPS, between: Callable[[], object] = lambda: None
) -> list[bytes]:
    """What the start of an episode shows and pays. The draws depend only on `steps`."""
    rng = np.random.default_rng(steps)
    with GlobalRandomness(seed).active():
        seen = [leaf.tobytes() for leaf in env.reset(seed)]
        for number in range(steps):
            if number < 3:
                between()
            obs, cumulants, terminated, truncated = env.step(env.random_action(rng))
            seen += [part.tobytes() for part in (*obs, cumulants)]
            if terminated or truncated:
                break
    return seen


def _generator_of(env: CumulantEnv) -> tuple[int | None, object]:
    """Gymnasium's, with its seed. The public properties would make one."""
    return env.gym_env.unwrapped._np_random_seed, env.gym_env.unwrapped._np_random


def _keeps_statistics(layer: Any, factory: EnvFactory) -> bool:
    reads_reward = not factory.config.cumulants.startswith("info:")
    has_moments = "obs_rms" in vars(layer) or ("return_rms" in vars(layer) and reads_reward)
    return has_moments and getattr(layer, "update_running_mean", True)

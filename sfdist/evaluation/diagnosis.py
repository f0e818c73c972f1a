"""Says when the settings do not suit the environment, and when an agent has not learned."""

from collections.abc import Callable

import numpy as np

from sfdist.config.schema import Config
from sfdist.data.tally import NEVER, Tally

_VISIBLE = 0.1  # the least discount at which an episode's end still guides its first steps
_VISIBLE_GAIN = 0.01  # a first gain is found by chance, so it is usually far nearer than it looks
_GAMMAS = (0.9, 0.95, 0.99, 0.995, 0.999, 0.9999)
_POOR_SCORE = 0.5
_PSI_ERROR = 0.02  # of its size, which a trained psi seldom beats
_MANY_EPISODES, _MANY_GAINS = 20, 10


def advice(tally: Tally, config: Config) -> dict[str, str]:
    """From the steps of training: for each key that looks wrong, why, and what to set."""
    found, gamma = {}, config.gamma
    kinds = {"tasks.kind": config.tasks.kind, "learner.z_tasks": config.learner.z_tasks}
    for key in (key for key, kind in kinds.items() if kind == "sphere"):
        for index in np.flatnonzero(tally.is_running_cost)[:1]:
            found[key] = (
                f"cumulant {index} charges for nearly every step, so a task that weighs it "
                f"negatively pays for wasting time. Set {key}=simplex to keep weights non-negative."
            )
    if late := _too_late(tally, gamma):
        what, steps = late
        enough = next((each for each in _GAMMAS if each**steps >= _VISIBLE), _GAMMAS[-1])
        found["gamma"] = (
            f"{what}, and a discount of {gamma} leaves {gamma**steps:.1g} of a reward after "
            f"so long. Unless there is a much shorter way, set gamma={enough}."
        )
    if not tally.costs.any() and not tally.gains.any():
        found["total_steps"] = (
            "no step has been rewarded yet, so there is nothing to learn from. Check "
            "env.cumulants, or raise total_steps and collectors.epsilon to explore more."
        )
    return found


def _too_late(tally: Tally, gamma: float) -> tuple[str, int] | None:
    """What lies beyond the discount's horizon, and how many steps away."""
    goes_on_gaining = tally.first_ending == NEVER and tally.gains.any()
    if tally.is_time_penalty.any() and not goes_on_gaining:
        steps = int(min(tally.first_ending, tally.longest))
        if gamma**steps < _VISIBLE:
            return f"no episode has reached an end in fewer than {steps} steps", steps
    ages = np.where(tally.gains < _MANY_GAINS, 0, tally.first_gain)
    steps = int(ages.max())
    if gamma ** max(steps - 1, 0) < _VISIBLE_GAIN:
        return f"cumulant {ages.argmax()} has never paid before step {steps} of an episode", steps
    return None


def drowned_tasks(tasks: np.ndarray, sizes: np.ndarray, returns: np.ndarray) -> str | None:
    """A task that avoids its largest term turns on the others, which that term's error may drown.

    tasks, returns: [tasks, cumulants], sizes: [cumulants], of each one's psi
    """
    terms = np.abs(tasks) * sizes
    largest, (second, first) = terms.argmax(1), np.sort(terms, axis=1)[:, -2:].T
    is_avoided = np.abs(returns[np.arange(len(tasks)), largest]) < _PSI_ERROR * sizes[largest]
    is_larger = sizes[largest] * _PSI_ERROR > sizes[terms.argsort(1)[:, -2]]
    drowned = np.flatnonzero(
        is_avoided & is_larger & (second > 1e-9) & (second < _PSI_ERROR * first)
    )
    if not len(drowned):
        return None
    large, small = largest[drowned[0]], terms[drowned[0]].argsort()[-2]
    return (
        f"{len(drowned)} test task(s) avoid cumulant {large} and so turn on cumulant {small}, "
        f"whose returns are about {sizes[large] / sizes[small]:,.0f} times smaller. The errors on "
        "the first may drown it. Bring the two to a like size, in the environment or env.cumulants"
    )


def why_not_learned(
    found: dict[str, float], tally: Tally | None, lead_over_chance: Callable[[], np.ndarray]
) -> str | None:
    """From the test episodes' scores. The lead is each one's return less that of random actions."""
    if "score" in found:
        returns = (
            f"{found['return']:.3g}, where {found['return'] + found['regret']:.3g} is possible"
        )
        return f"it returns {returns}" if found["score"] < _POOR_SCORE else None
    if tally and tally.first_ending == NEVER and not tally.gains.any():
        for index in np.flatnonzero(tally.is_time_penalty & (tally.paid_costs < tally.costs))[:1]:
            return (
                f"no episode ended before its time limit, though cumulant {index} charges for time"
            )
    lead = lead_over_chance()
    # A few episodes, each of which leads, are always one standard error ahead, but not always two.
    errors = 2 if lead.size >= _MANY_EPISODES else 1
    if lead.mean() <= errors * lead.std() / np.sqrt(lead.size):
        return "its returns are not clearly above those of random actions"
    return None

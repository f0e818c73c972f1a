"""`sfdist search`."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from sfdist.agent.policy import unit
from sfdist.base.errors import InputError, SfdistError
from sfdist.base.seeding import repeatable_torch, stream
from sfdist.base.watchdog import watchdog
from sfdist.config.commands import SearchConfig
from sfdist.config.loading import Source, divide
from sfdist.data.tensors import mask_tensor, to_tensors
from sfdist.envs.batch import Start
from sfdist.envs.inspection import inspect_or_refuse
from sfdist.evaluation.front import standard_error
from sfdist.evaluation.player import SuitePlayer
from sfdist.evaluation.search import Aim, Search
from sfdist.evaluation.suite import Suite, names_of_cumulants, trained_sampler
from sfdist.evaluation.tasks import WeightedTask
from sfdist.jobs.trained import Trained
from sfdist.tracking.console import console, say
from sfdist.tracking.results import cumulant_labels, export_command, new_table

_RUNS_KEYS = "env.", "gpi.candidates=", "evaluation.labelled_steps="
_PROPOSALS, _STARTS = 2000, 8
_STEPS, _FEWEST_EPISODES, _MOST_EPISODES = 20_000, 20, 200  # of the report, by default
_DIGITS = 6  # of a task, so that the one which is printed is the one that was played
_MOST_ERRORS = 2  # standard errors by which fresh episodes may miss a limit


def search(run_dir: Source, *settings: str) -> dict[str, Any]:
    """Find the policy that does best within limits, as `sfdist search` does.

    Each setting is text, such as `"maximise=[1, 0, 0]"` or `"at_least=[null, -20, null]"`. The
    result has the `"w"` to act on, and the cumulants' undiscounted `"returns"` with their
    `"stderr"`, from fresh episodes. Its `"task"` weighs the cumulants, and is `"w"` unless the
    features are learned. If no policy keeps to the limits, an `SfdistError` shows the nearest.
    """
    asked, changes = divide(SearchConfig, settings, _RUNS_KEYS, "search")
    agent = Trained.open(run_dir, asked.step, changes)
    aim = _aim(asked, agent.spec.env.num_cumulants)
    names = names_of_cumulants(agent.config, agent.spec.env, agent.own_tasks)
    with watchdog(agent.config.timeout_s), repeatable_torch(seed=0, threads=1):
        notes = inspect_or_refuse(agent.factory, may_refuse=False)
        found, is_within = _found(agent, asked, aim)
    labels, errors = cumulant_labels(names, len(aim.maximise)), np.array(found["stderr"])
    if not is_within or aim.misses(np.array(found["returns"]), -_MOST_ERRORS * errors).any():
        raise SfdistError(_failure(found, aim, labels, is_within))
    _show(found, aim, labels)
    for note in notes:
        say(f"Note: {note}")
    _show_export(found, agent, asked, changes)
    return found


def _aim(asked: SearchConfig, dim: int) -> Aim:
    if dim == 1:
        raise InputError(
            "search: needs two cumulants or more to trade, but the environment has one"
        )
    if asked.maximise is None or not any(asked.maximise):
        example = [1] + [0] * (dim - 1)
        raise InputError(f"maximise: say what is to be gained, as in 'maximise={example}'")
    arrays = {}
    for key, unset in ("maximise", 0), ("at_least", -np.inf), ("at_most", np.inf):
        given = getattr(asked, key) or [None] * dim
        if len(given) != dim:
            hint = "" if key == "maximise" else "; write null where there is no limit"
            raise InputError(
                f"{key}: has length {len(given)}, but the environment has {dim} cumulants{hint}"
            )
        arrays[key] = np.array([unset if each is None else each for each in given], float)
    if (arrays["at_least"] > arrays["at_most"]).any():
        raise InputError("at_least: is above at_most, so no return can meet both")
    return Aim(**arrays)


def _found(agent: Trained, asked: SearchConfig, aim: Aim) -> tuple[dict[str, Any], bool]:
    from sfdist.rllib.evaluator import RLlibPlayer  # RLlib takes seconds to import

    usual = min(max(_STEPS // agent.factory.time_limit, _FEWEST_EPISODES), _MOST_EPISODES)
    episodes, rng = asked.episodes or usual, stream(asked.seed, "search")
    count = agent.config.evaluation.labelled_steps * agent.spec.features.is_learned
    # A player has as many environments as its suite has episodes, up to a limit.
    suite = Suite([WeightedTask(aim.maximise)] * _STARTS, episodes, count, shares_starts=True)
    with closing(RLlibPlayer(agent.spec, agent.factory, suite)) as player:
        player.model.load_weights(agent.snapshot.weights)
        player.model.require_playable(None)
        trials = _Trials(agent, player, suite, asked.seed)
        task, is_within = Search(aim, trials.play, trials.forecast, episodes, rng).best_of(
            _proposals(agent, player, rng)
        )
        task = _as_printed(task)
        (returns,) = trials.play(task[None], "result", episodes)
    return {
        "w": trials.w_of(task[None])[0].tolist(),
        "task": task.tolist(),
        "returns": returns.mean(0).tolist(),
        "stderr": np.ravel(standard_error(returns)).tolist(),  # type: ignore[arg-type]
        "episodes": episodes,
        "episodes_played": trials.episodes_played,
    }, is_within


def _proposals(agent: Trained, player: SuitePlayer, rng: np.random.Generator) -> np.ndarray:
    """Half are in each cumulant's own unit, or a large one would decide nearly every policy."""
    dim = agent.spec.env.num_cumulants
    sampler = trained_sampler(agent.config, dim)
    drawn = sampler.sample(rng, _PROPOSALS).astype(np.float64)
    if sampler.is_custom:  # the agent knows no other tasks
        return drawn
    if not agent.spec.features.is_learned:
        scale = player.model.psi.scale.numpy()
        drawn[::2] /= np.maximum(scale, 1e-6 * scale.max())
    return np.vstack([drawn, np.eye(dim), *([-np.eye(dim)] if (drawn < 0).any() else [])])


def _as_printed(task: np.ndarray) -> np.ndarray:
    return np.array([float(f"{each:.{_DIGITS}g}") for each in task / np.abs(task).sum()])


class _Trials:
    """What a search asks of the agent."""

    def __init__(self, agent: Trained, player: SuitePlayer, suite: Suite, seed: int) -> None:
        self._player, self._suite, self._seed = player, suite, seed
        self._labelled, self.episodes_played = agent.labelled(suite.labelled_steps), 0
        each = suite.weighing(np.eye(agent.spec.env.num_cumulants))
        # A fitted w is linear in the task.
        self._to_w = np.array([a.w for a in each.attempts(player.model, self._labelled)])
        envs = range(min(_STARTS, len(player.envs)))
        player.envs.reset([Start(env, suite.reset_seed(0, env), {}) for env in envs])
        self._starts = player.envs.obs[: len(envs)].copy()

    def w_of(self, tasks: np.ndarray) -> np.ndarray:
        return tasks @ self._to_w

    def forecast(self, tasks: np.ndarray) -> np.ndarray:
        """The mean psi at the starts, beside the task itself for what psi may miss."""
        model, obs = self._player.model, np.tile(self._starts, len(tasks))
        w = torch.tensor(unit(self.w_of(tasks)).repeat(len(self._starts), 0)).float()
        psi = model.choose(model.at_start(to_tensors(obs)), w, "task", mask_tensor(obs)).psi
        psi = psi.unflatten(0, (len(tasks), -1)).mean(1).double().numpy()
        if model.spec.features.is_learned:
            psi = psi @ self._to_w.T
        return np.hstack([psi, tasks])

    def play(self, tasks: np.ndarray, starts: str, episodes: int) -> np.ndarray:
        suite = replace(self._suite, purpose=f"search {self._seed} {starts}", episodes=episodes)
        self.episodes_played += len(tasks) * episodes
        return self._player.play_own(suite.weighing(tasks), self._labelled).totals


def _limits(aim: Aim) -> list[str]:
    bounds = zip(aim.at_least, aim.at_most, strict=True)
    return [
        " and ".join(
            f"{word} {limit:g}"
            for word, limit in (("at least", low), ("at most", high))
            if np.isfinite(limit)
        )
        for low, high in bounds
    ]


def _failure(found: dict[str, Any], aim: Aim, labels: list[str], seemed_within: bool) -> str:
    cause = "none of the agent's policies that were tried keeps to the limits. The nearest is"
    if seemed_within:
        cause = "the best policy missed a limit on fresh episodes; raise episodes. It is"
    rows = zip(labels, found["returns"], found["stderr"], _limits(aim), strict=True)
    lines = (
        f"  {label}: {mean:.5g} ± {error:.2g}" + (f", and should be {limit}" if limit else "")
        for label, mean, error, limit in rows
    )
    return "\n".join([f"search: {cause} that of the task {found['task']}:", *lines])


def _show(found: dict[str, Any], aim: Aim, labels: list[str]) -> None:
    say(
        f"The best task is {found['task']}. The search played {found['episodes_played']:,} "
        f"episodes, and these returns are of the last {found['episodes']:,}, which were fresh:"
    )
    table = new_table("cumulant", "undiscounted", "std. error", "limit")
    rows = zip(labels, found["returns"], found["stderr"], _limits(aim), strict=True)
    for label, mean, error, limit in rows:
        table.add_row(label, f"{mean:.5g}", f"{error:.2g}", limit)
    console().print(table)


def _show_export(
    found: dict[str, Any], agent: Trained, asked: SearchConfig, changes: Sequence[str]
) -> None:
    """The step is named, as the run may go on. A w as long as a task would be read as one."""
    is_plainly_w = len(found["w"]) != len(found["task"])
    step = agent.snapshot.env_steps if asked.step is None else asked.step
    candidates = [each for each in changes if each.startswith("gpi.")]
    weights = found["w"] if is_plainly_w else found["task"]
    say(f"To export it: {export_command(agent.run_dir, weights, f'step={step}', *candidates)}")
    if agent.spec.features.is_learned and not is_plainly_w and len(candidates) < len(changes):
        say("Warning: export infers w with the run's own settings, so its policy may differ.")

"""Plays a suite's episodes, several at a time, and scores them. A subclass picks the actions."""

from abc import abstractmethod
from dataclasses import replace

import numpy as np
import torch

from sfdist.agent.model import ModelSpec, build_model
from sfdist.agent.planner import why_not_planned
from sfdist.agent.policy import unit
from sfdist.agent.region import is_outside
from sfdist.agent.saved import Snapshot
from sfdist.base.seeding import repeatable_torch, stream
from sfdist.config.schema import CandidateChoice
from sfdist.data.observations import masks_of
from sfdist.data.transitions import Transitions
from sfdist.envs.batch import EnvBatch
from sfdist.envs.factory import EnvFactory
from sfdist.envs.inspection import is_random
from sfdist.envs.optima import solvable_mdp
from sfdist.evaluation.accuracy import psi_check
from sfdist.evaluation.ceiling import exact_gpi_returns
from sfdist.evaluation.diagnosis import drowned_tasks, why_not_learned
from sfdist.evaluation.episodes import Episodes
from sfdist.evaluation.judge import Judge
from sfdist.evaluation.scores import Evaluation, Front, Played, scores
from sfdist.evaluation.suite import Attempt, Suite, suite_optima
from sfdist.methods.baselines import PerTaskModel

_MOST_ENVS = 50
_MOST_BYTES = 2**27  # of the observations in the episodes that are under way
_RANDOM_EPISODES = 50  # enough to tell an agent from chance


class Evaluator(Judge):
    def __init__(self, spec: ModelSpec, factory: EnvFactory, suite: Suite) -> None:
        self._model, self._factory, self._suite = build_model(spec), factory, suite
        others: list[CandidateChoice] = ["training", "both"]
        others += ["trusted"] if spec.region else []
        if spec.env.is_continuous or spec.plans:  # they are slow to play, and seldom better
            others = []
        self.choices = list(dict.fromkeys(["task", *others, spec.candidates]))
        self._optima = suite_optima(suite, factory, spec.gamma)
        self._psi_errors = psi_check(self._model, factory, suite.weights, self._optima)
        varies = is_random(factory)
        self._is_random = self._optima.source != "front" or varies
        self._curve_episodes = min(2 if varies else 1, suite.episodes)  # two give an error
        self._front_suite, self._front_optima = suite, self._optima
        if suite.reference_point is not None and varies:
            # From starts of their own, the front would be the tasks that had the easiest.
            self._front_suite = replace(suite, shares_starts=True)
            self._front_optima = suite_optima(self._front_suite, factory, spec.gamma)
        affordable = _MOST_BYTES // (spec.env.observations.dtype.itemsize * factory.time_limit)
        most = 1 if factory.config.single_instance else _MOST_ENVS
        count = min(most, max(affordable, 1), len(suite.labels) * suite.episodes)
        self._envs: EnvBatch = (  # single ones give each episode the start that its optimum is for
            factory.make_list(spec.env, count)
            if factory.has_single_form
            else factory.make_batch(spec.env, count, suite.reset_seed(0, 0))
        )

    @abstractmethod
    def _play(self, episodes: Episodes) -> None:
        """Start them, and step them with the model's actions until they are over."""

    def evaluate(
        self, snapshot: Snapshot, final: bool, labelled: Transitions | None = None
    ) -> Evaluation:
        """Play every episode if `final`, else the first one or two of each task."""
        model, count = self._model, self._suite.episodes if final else self._curve_episodes
        model.load_weights(snapshot.weights)
        with repeatable_torch(seed=0, threads=1):
            attempts = self._suite.attempts(model, labelled)
            episodes = {c: self._episodes(attempts, c, count) for c in self.choices}
            for each in episodes.values():
                self._play(each)
            own, inside = episodes[model.spec.candidates], self._is_inside(attempts)
            failure = self._failure(own, attempts, inside) if final and inside.any() else None
            errors, front = self._psi_errors(), self._front(own, attempts, count)
        outside = f"{(~inside).sum()} of the {len(inside)} test tasks lie {model.spec.outside_text}"
        drowned = final and self._drowned(own.played)
        return Evaluation(
            snapshot.env_steps,
            self._suite.labels,
            self._optima,
            {choice: each.played for choice, each in episodes.items()},
            model.spec.candidates,
            errors,
            [attempt.fit for attempt in attempts if attempt.fit],
            labelled if final else None,
            self._is_random,
            failure,
            [*self._suite.notes, *[outside] * (not inside.all()), *self._notes_on_planning()],
            self._exact_gpi() if final else None,
            front,
            self._curve_episodes,
            [drowned] if drowned else [],
            self._factory.time_limit,
            self._suite.names,
        )

    def close(self) -> None:
        self._envs.close()

    def _episodes(self, attempts: list[Attempt], choice: CandidateChoice, count: int) -> Episodes:
        return Episodes(self._envs, self._model, self._suite, attempts, choice, count)

    def _front(self, own: Episodes, attempts: list[Attempt], count: int) -> Front | None:
        suite, optima, choice = (
            self._front_suite,
            self._front_optima.values,
            self._model.spec.candidates,
        )
        if suite.reference_point is None:
            return None
        if suite.shares_starts:
            self._play(own := Episodes(self._envs, self._model, suite, attempts, choice, count))
            if count < suite.episodes:  # the optima are for all the starts
                optima = np.full_like(optima, np.nan)
        return Front(own.played.cumulants, optima, suite.reference_point)

    def _failure(self, own: Episodes, attempts: list[Attempt], inside: np.ndarray) -> str | None:
        """Why the agent seems not to have learned even the tasks `inside` its trained region."""

        def lead_over_chance() -> np.ndarray:
            returns, rng = own.played.discounted, stream(0, "random actions")
            count = min(returns.shape[1], max(_RANDOM_EPISODES // len(attempts), 1))
            aimless, actions = self._episodes(attempts, "task", count), self._model.spec.env.actions
            aimless.start()
            while not aimless.is_over:
                aimless.step(actions.random_legal(rng, len(self._envs), masks_of(aimless.obs)))
            return (returns[:, :count] - aimless.played.discounted)[inside]

        optima = self._optima
        found = scores(own.played.of_tasks(inside), optima.values[inside], optima.are_costs)
        tally = own.tally
        if tally and self._model.spec.env.is_continuous and not tally.is_flat_cost.any():
            tally = None  # a control task often has a least cost and no end
        return why_not_learned(found, tally, lead_over_chance)

    def _notes_on_planning(self) -> list[str]:
        spec, counts = self._model.spec, self._model.counts
        if not spec.plans or spec.candidates != "trusted":
            return []
        if (obstacle := why_not_planned(counts)) or counts is None:
            return [f"trusted is the same as task here, as {obstacle}."]
        return [
            f"trusted plans on the steps between {len(counts.states):,} states that were counted "
            f"in training, which include {counts.predicted_share:.0%} of the held-out ones. The "
            "method's own policy is task."
        ]

    def _drowned(self, played: Played) -> str | None:
        model, weights = self._model, self._suite.weights
        if weights is None or model.spec.features.is_learned or len(model.psi.scale) == 1:
            return None
        return drowned_tasks(weights, model.psi.scale.numpy(), played.cumulants.mean(1))

    def _is_inside(self, attempts: list[Attempt]) -> np.ndarray:
        if self._model.spec.region is None:
            return np.ones(len(attempts), bool)
        w = torch.tensor(unit(np.array([attempt.w for attempt in attempts]))).float()
        return ~(is_outside(self._model.trust(w)) & w.any(1)).numpy()

    def _exact_gpi(self) -> np.ndarray | None:
        """For the baseline that learns just those policies."""
        spec, tests = self._model.spec, self._suite.weights
        if type(self._model) is not PerTaskModel or tests is None:
            return None
        known = solvable_mdp(self._factory, spec.gamma)
        return known and exact_gpi_returns(*known, np.array(spec.training_tasks), tests)

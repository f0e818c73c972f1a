"""Tests a snapshot of the agent on a suite. A subclass only picks the actions."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from sfdist.agent.baselines import build_model
from sfdist.agent.model import Model, ModelSpec
from sfdist.agent.saved import Snapshot
from sfdist.base.seeding import repeatable_torch
from sfdist.config.schema import CANDIDATE_CHOICES, CandidateChoice
from sfdist.data.transitions import Transitions
from sfdist.envs.factory import EnvFactory
from sfdist.envs.optima import exact_mdp, pareto_front
from sfdist.evaluation.episodes import Episodes
from sfdist.evaluation.scores import Evaluation, Played, psi_errors
from sfdist.evaluation.suite import Attempt, Suite, suite_optima

_MOST_ENVS = 50
_MOST_BYTES = 2**27  # of the observations in the episodes that are under way


class Evaluator(ABC):
    def __init__(self, spec: ModelSpec, factory: EnvFactory, suite: Suite) -> None:
        self._model, self._suite = build_model(spec), suite
        self._optimum = suite_optima(suite, factory, spec.gamma)
        # With another model or learned features, psi(., ., z) is no sum of the cumulants under z.
        has_exact_psi = type(self._model) is Model and not spec.features.is_learned
        self._mdp = exact_mdp(factory, spec.gamma) if has_exact_psi else None
        self._front = pareto_front(factory, spec.gamma, spec.env.num_cumulants)
        affordable = _MOST_BYTES // (spec.env.observations.dtype.itemsize * factory.time_limit)
        count = min(_MOST_ENVS, max(affordable, 1), len(suite.labels) * suite.episodes)
        self._envs = [factory.make() for _ in range(count)]
        for env in self._envs:
            env.num_cumulants = spec.env.num_cumulants
        self._episodes: Episodes | None = None

    @abstractmethod
    def _play(self, episodes: Episodes) -> None:
        """Start them, and step them with the model's actions until they are over."""

    def evaluate(
        self,
        snapshot: Snapshot,
        final: bool,
        labelled: Transitions | None = None,
        choices: Sequence[CandidateChoice] = CANDIDATE_CHOICES,
    ) -> Evaluation:
        """Play every episode if `final`, else the first of each task."""
        model, count = self._model, self._suite.episodes if final else 1
        model.load_weights(snapshot.weights)
        with repeatable_torch(seed=0, threads=1):
            attempts = self._suite.attempts(model, labelled)
            played = {c: self._played(attempts, c, count) for c in choices}
            tasks = self._suite.weights
            errors = psi_errors(model, self._mdp, tasks) if self._mdp and tasks is not None else {}
        return Evaluation(
            snapshot.env_steps,
            self._suite.labels,
            self._optimum,
            played,
            model.spec.candidates,
            errors,
            [attempt.fit for attempt in attempts if attempt.fit],
            labelled if final else None,
            self._front,
        )

    def steps_played(self) -> int | None:
        """A count that stands still only if an environment hangs. None while none is in use."""
        return episodes.steps if (episodes := self._episodes) else None

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _played(self, attempts: list[Attempt], choice: CandidateChoice, count: int) -> Played:
        episodes = Episodes(self._envs, self._model, self._suite, attempts, choice, count)
        self._episodes = episodes
        self._play(episodes)
        self._episodes = None
        return episodes.played

"""Plays all of a suite's episodes, or one process's share. A subclass picks the actions."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import NamedTuple

from sfdist.agent.model import ModelSpec, build_model
from sfdist.agent.saved import Snapshot
from sfdist.base.seeding import repeatable_torch
from sfdist.config.schema import CandidateChoice
from sfdist.data.tally import Tally
from sfdist.data.transitions import Transitions
from sfdist.envs.batch import EnvBatch
from sfdist.envs.factory import EnvFactory
from sfdist.evaluation.episodes import Episodes
from sfdist.evaluation.scores import Played
from sfdist.evaluation.suite import Attempt, Suite

_MOST_ENVS = 50
_MOST_BYTES = 2**27  # of the observations in the episodes that are under way


class Round(NamedTuple):
    """The episodes of every task, under one choice of candidates."""

    candidates: CandidateChoice
    shares_starts: bool = False


class Share(NamedTuple):
    """All that another process needs, to play some of an evaluation's tasks."""

    snapshot: Snapshot
    labelled: Transitions | None
    rounds: list[Round]
    episodes: int  # of each task
    tasks: slice


class Outcome(NamedTuple):
    played: Played  # NaN for the tasks of other shares
    tally: Tally | None

    def joined(self, other: "Outcome", tasks: slice) -> "Outcome":
        pairs = zip(vars(self.played).values(), vars(other.played).values(), strict=True)
        for own, theirs in pairs:
            own[tasks] = theirs[tasks]
        return Outcome(self.played, other.tally.plus(self.tally) if other.tally else self.tally)


class SuitePlayer(ABC):
    def __init__(self, spec: ModelSpec, factory: EnvFactory, suite: Suite) -> None:
        self.model, self.factory, self.suite = build_model(spec), factory, suite
        affordable = _MOST_BYTES // (spec.env.observations.dtype.itemsize * factory.time_limit)
        most = 1 if factory.config.single_instance else _MOST_ENVS
        count = min(most, max(affordable, 1), len(suite.labels) * suite.episodes)
        self.envs: EnvBatch = (  # single ones give each episode the start that its optimum is for
            factory.make_list(spec.env, count)
            if factory.has_single_form
            else factory.make_batch(spec.env, count)
        )

    @abstractmethod
    def _play(self, episodes: Episodes) -> None:
        """Start them, and step them with the model's actions until they are over."""

    def play(self, attempts: list[Attempt], share: Share) -> list[Outcome]:
        """One for each round, with the weights that the model has."""
        outcomes = []
        for candidates, shares_starts in share.rounds:
            suite = replace(self.suite, shares_starts=True) if shares_starts else self.suite
            episodes = Episodes(
                self.envs, self.model, suite, attempts, candidates, share.episodes, share.tasks
            )
            self._play(episodes)
            outcomes.append(Outcome(episodes.played, episodes.tally))
        return outcomes

    def play_own(self, suite: Suite, labelled: Transitions | None) -> Played:
        """All of another suite, with the agent's own choice of candidates."""
        attempts, choice = suite.attempts(self.model, labelled), self.model.spec.candidates
        self._play(
            episodes := Episodes(self.envs, self.model, suite, attempts, choice, suite.episodes)
        )
        return episodes.played

    def play_for_another(self, share: Share) -> list[Outcome]:
        self.model.load_weights(share.snapshot.weights)
        with repeatable_torch(seed=0, threads=1):
            return self.play(self.suite.attempts(self.model, share.labelled), share)

    def close(self) -> None:
        self.envs.close()

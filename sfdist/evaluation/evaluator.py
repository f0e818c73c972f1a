"""Has a suite's episodes played, here or with helpers, and scores them."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch

from sfdist.agent.planner import why_not_planned
from sfdist.agent.policy import unit
from sfdist.agent.region import is_outside
from sfdist.agent.saved import Snapshot
from sfdist.base.seeding import repeatable_torch, stream
from sfdist.config.schema import CandidateChoice
from sfdist.data.observations import masks_of
from sfdist.data.transitions import Transitions
from sfdist.envs.inspection import is_random
from sfdist.envs.optima import solvable_mdp
from sfdist.evaluation.accuracy import psi_check
from sfdist.evaluation.ceiling import exact_gpi_returns
from sfdist.evaluation.diagnosis import drowned_tasks, why_not_learned
from sfdist.evaluation.episodes import Episodes
from sfdist.evaluation.front import Front, TradeOffs
from sfdist.evaluation.judge import Judge
from sfdist.evaluation.player import Outcome, Round, Share, SuitePlayer
from sfdist.evaluation.scores import Evaluation, Played, scores
from sfdist.evaluation.suite import Attempt, Suite, suite_optima
from sfdist.methods.baselines import PerTaskModel

_RANDOM_EPISODES = 50  # enough to tell an agent from chance
_MOST_FILLERS, _FILLING_ROUNDS = 24, 3  # of the tasks that are added in a front's gaps
# Another process begins to play a share. The result waits for it, and is None if it was lost.
Helper = Callable[[Share], Callable[[], list[Outcome] | None]]


class Evaluator(Judge):
    def __init__(self, player: SuitePlayer, validation: Suite | None = None) -> None:
        self._player, self._model = player, player.model
        spec, factory, suite = player.model.spec, player.factory, player.suite
        self._factory, self._suite = factory, suite
        self.helpers: Sequence[Helper] = ()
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
        self._validation = validation
        # From starts of their own, the front would be the tasks that had the easiest.
        self._front_shares_starts = suite.reference_point is not None and varies
        self._front_optima = self._optima
        if self._front_shares_starts:
            shared = replace(suite, shares_starts=True)
            self._front_optima = suite_optima(shared, factory, spec.gamma)

    def evaluate(
        self, snapshot: Snapshot, final: bool, labelled: Transitions | None = None
    ) -> Evaluation:
        """Play every episode if `final`, else the first one or two of each task."""
        model, count = self._model, self._suite.episodes if final else self._curve_episodes
        model.load_weights(snapshot.weights)
        with repeatable_torch(seed=0, threads=1):
            attempts = self._suite.attempts(model, labelled)
            rounds, own_round = list(map(Round, self.choices)), Round(model.spec.candidates)
            front_round = own_round._replace(shares_starts=self._front_shares_starts)
            rounds = list(dict.fromkeys([*rounds, front_round]))
            outcomes = self._play(attempts, Share(snapshot, labelled, rounds, count, slice(None)))
            own, inside = outcomes[own_round], self._is_inside(attempts)
            failure = self._failure(own, attempts, inside) if final and inside.any() else None
            errors, front = self._psi_errors(), self._front(outcomes[front_round].played)
            trade_offs = None
            if front and final:
                trade_offs = self._trade_offs(outcomes[front_round].played, labelled)
            validation = self._validation_return(labelled)
        outside = f"{(~inside).sum()} of the {len(inside)} test tasks lie {model.spec.outside_text}"
        drowned = final and self._drowned(own.played)
        return Evaluation(
            snapshot.env_steps,
            self._suite.labels,
            self._optima,
            {choice: outcomes[Round(choice)].played for choice in self.choices},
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
            self._suite.cumulant_names,
            trade_offs,
            validation,
        )

    def close(self) -> None:
        self._player.close()

    def _play(self, attempts: list[Attempt], whole: Share) -> dict[Round, Outcome]:
        """The tasks are dealt out. Their episodes have their own seeds, whoever plays them."""
        # A batch's starts follow from the order of all its episodes, so they cannot be dealt.
        count = min(1 + len(self.helpers), len(attempts)) if self._player.envs.seeds_each else 1
        own, *others = (whole._replace(tasks=slice(i, None, count)) for i in range(count))
        begun = [helper(share) for helper, share in zip(self.helpers, others, strict=False)]
        outcomes = self._player.play(attempts, own)
        for wait, share in zip(begun, others, strict=True):
            pairs = zip(outcomes, wait() or self._player.play(attempts, share), strict=True)
            outcomes = [ours.joined(theirs, share.tasks) for ours, theirs in pairs]
        return dict(zip(whole.rounds, outcomes, strict=True))

    def _front(self, played: Played) -> Front | None:
        suite, optima = self._suite, self._front_optima.values
        if suite.reference_point is None:
            return None
        if self._front_shares_starts and played.predicted.shape[1] < suite.episodes:
            optima = np.full_like(optima, np.nan)  # they are for all the starts
        return Front(played.cumulants, optima, suite.reference_point)

    def _trade_offs(self, played: Played, labelled: Transitions | None) -> TradeOffs:
        """Drawn tasks often share a policy, so more are played where the front has gaps."""
        suite = replace(self._suite, shares_starts=self._front_shares_starts)
        assert suite.weights is not None
        found = TradeOffs(suite.weights, played.cumulants, played.totals)
        count = min(len(suite.labels) // 2, _MOST_FILLERS) // _FILLING_ROUNDS
        for _ in range(_FILLING_ROUNDS if count and suite.is_drawn else 0):
            if len(tasks := found.gap_fillers(count)):
                more = self._player.play_own(suite.weighing(tasks), labelled)
                found = found.joined(TradeOffs(tasks, more.cumulants, more.totals))
        return found

    def _validation_return(self, labelled: Transitions | None) -> float | None:
        if self._validation is None:
            return None
        return float(self._player.play_own(self._validation, labelled).discounted.mean())

    def _failure(self, own: Outcome, attempts: list[Attempt], inside: np.ndarray) -> str | None:
        """Why the agent seems not to have learned even the tasks `inside` its trained region."""

        def lead_over_chance() -> np.ndarray:
            returns, rng = own.played.discounted, stream(0, "random actions")
            count = min(returns.shape[1], max(_RANDOM_EPISODES // len(attempts), 1))
            envs, actions = self._player.envs, self._model.spec.env.actions
            aimless = Episodes(envs, self._model, self._suite, attempts, "task", count)
            aimless.start()
            while not aimless.is_over:
                aimless.step(actions.random_legal(rng, len(envs), masks_of(aimless.obs)))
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

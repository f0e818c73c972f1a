"""Temporal-difference learning of psi (Borsa et al. 2019), with a fresh z for each trace."""

import math
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from sfdist import losses
from sfdist.agent.features.phi import is_reward_free
from sfdist.agent.model import Model, evaluating
from sfdist.config.schema import Config, NonNegative, Probability
from sfdist.config.values import Count, Natural
from sfdist.data.batch import Batch
from sfdist.data.sampling import run_starts
from sfdist.data.transitions import EnvSpec
from sfdist.learning.method import Method, Run, Step
from sfdist.learning.tasks import relabel
from sfdist.nets.psi import of_action

_SMALLEST_SCALE = 1e-12
_SCALE_MEMORY = 1000  # updates
_NEARLY_GREEDY = 0.03  # of a typical value; a trace goes on past an action this close
_NEAR_GOAL_SHARE, _GOAL_POOL, _OFFERED_GOAL_SHARE = 1 / 4, 256, 1 / 8

_WITHOUT_REWARDS = {  # on a data set
    "network.hidden": [128, 128, 128],
    "learner.optimiser": "soap",
    "learner.learning_rate": 3e-3,
    "learner.target_rate": 0.1,
    "learner.z_spread": 0.0,
    "method.kwargs.clips_psi": False,  # clipping whitened features leaks value at each step
}
_SHARE_BEFORE_FREEZING = 0.2  # psi is only as exact as phi is still


class Usfa(Method):
    """The default method for discrete actions."""

    @dataclass(frozen=True)
    class Settings:
        weight_decay: NonNegative = 0.05
        softness: NonNegative = 0.2  # of a step's delay's cost; a target blends actions this close
        near_share: Probability = 0.5  # of the z; the others come from the distribution of tasks
        clips_psi: bool = True  # to what phi could sum to
        reflects_z: bool = True  # into the non-negative weights, if no task has a negative one
        longest_repeat: Count = 30  # of a random action
        idle_repeats: Natural = 0  # of one that left the observation as it was

    may_be_captured = True
    updates_per_batch = 4  # one large pass of the target network is faster than four small ones

    target: Any  # a slow copy of psi
    target_square: Tensor  # the running mean square of each feature's targets
    settled_square: Tensor  # the same as the block began, when all learners agree on it
    learned: Tensor  # psi's updates so far
    scale_share: Tensor  # of that mean, which the coming targets make up
    extremes: Tensor  # [2, d], the least and the most that phi could sum to
    goal_map: Tensor  # from a step's phi to the w of a reward for it

    def __init__(self, model: Model, run: Run) -> None:
        super().__init__(model, run)
        settings, dim = self.settings, len(model.psi.scale)
        self.target = self.slow_copy(model.psi)
        self.window = self.config.trace_steps
        decay = settings.weight_decay
        self.steps = [
            Step("psi", self.psi_loss, [model.psi], self.learning_rate, weight_decay=decay)
        ]
        self.play = replace(
            self.play, longest_repeat=settings.longest_repeat, idle_repeats=settings.idle_repeats
        )
        self.register_buffer("target_square", torch.zeros(dim))
        self.register_buffer("extremes", torch.zeros(2, dim))
        self.register_buffer("settled_square", torch.zeros(dim), persistent=False)
        self.register_buffer("learned", torch.zeros(()), persistent=False)
        self.register_buffer("scale_share", torch.ones(()), persistent=False)
        self.register_buffer("goal_map", torch.eye(0 if model.features.has_tasks else dim), False)

    @classmethod
    def defaults(cls, config: Config, env: EnvSpec) -> dict[str, Any]:
        found: dict[str, Any] = {}
        if config.features.is_learned:  # rewards are often dense, and a softmax would blur them
            found["method.kwargs.softness"] = 0
        if is_reward_free(config.features) and config.data.path:
            freeze = math.ceil(_SHARE_BEFORE_FREEZING * config.length)
            found |= _WITHOUT_REWARDS | {"features.freeze_after_steps": freeze}
        return found

    def before_block(self, updates: range) -> None:
        earlier = _SCALE_MEMORY if self.schedule.is_inherited else 0
        self.learned.fill_(earlier + max(updates.start - self.schedule.warmup_updates, 0))
        self.settled_square.copy_(self.target_square)
        if len(self.goal_map):
            self.goal_map.copy_(self.model.features.inverse_moment())

    def draw_z(self, batch: Batch) -> Tensor:
        """Without tasks, a goal stands in for the one that was played."""
        features, played, spread = self.model.features, batch.task, self.config.learner.z_spread
        if not features.has_tasks:
            played, spread = self._goals(batch), spread / math.sqrt(features.dim)
        reflects = self.settings.reflects_z and self.z_tasks.is_never_negative
        z = relabel(played, self.z_tasks(len(batch)), spread, reflects, self.settings.near_share)
        return features.directions(z)

    def prepare(self, batch: Batch) -> Batch:
        trace = run_starts(batch.follows, self.window)
        z = self.draw_z(batch).index_select(0, trace)
        phi, w = self.features_and_weights(batch.phi, z)
        self.adapt_scale(phi, batch.terminated)
        updates = len(batch) / self.config.learner.batch_size
        self.scale_share.copy_(updates / self.learned.add_(updates).clamp(max=_SCALE_MEMORY))
        return replace(batch, phi=phi, z=z).adding(w=w, trace=trace)

    def targets(self, batch: Batch) -> Batch:
        w, trace, scale = batch.extra["w"], batch.extra["trace"], self.model.psi.scale
        best, taken = self.next_psi(batch, next_action=batch.action.roll(-1, 0))
        is_greedy = ((best - taken) * w).sum(1) <= _NEARLY_GREEDY * (w * scale).norm(dim=1)
        goes_on = torch.cat([trace[1:] == trace[:-1], is_greedy.new_zeros(1)])
        discount = self.gamma * ~batch.terminated  # after a time-out the future keeps its value
        target = losses.td_target(
            batch.phi, discount, best, taken, goes_on & is_greedy, self.window
        )
        self.target_square.lerp_(target.square().mean(0), self.scale_share)
        per_unit = batch.weight.sqrt()[:, None] / scale
        return batch.adding(
            target=target, per_unit=per_unit, along=losses.value_direction(w, scale)
        )

    def psi_loss(self, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        psi = self.predicted(batch)
        error = (psi - batch.extra["target"]) * batch.extra["per_unit"]
        vector_loss, value_loss = losses.td_losses(error, batch.extra["along"])
        value = (psi.detach() * batch.extra["w"]).sum(-1).mean()
        loss = vector_loss.add(value_loss, alpha=self.value_loss_weight)
        return loss, {"vector_loss": vector_loss, "value_loss": value_loss, "mean_value": value}

    @property
    def value_loss_weight(self) -> float:
        return self.config.learner.value_loss_weight

    def predicted(self, batch: Batch) -> Tensor:
        return self.model.psi.of_action(self.model.psi.state(batch), batch.z, batch.action)

    def next_psi(self, batch: Batch, next_action: Tensor) -> tuple[Tensor, Tensor]:
        """The target network's psi of the policy's next action, and of the one that was taken."""
        model, state, parts = self.model, self.target.next_state(batch), []
        mask, w = model.support.narrow(state, batch.next_mask), batch.extra["w"]
        for i in model.row_chunks(len(batch)):
            psi = self.target.of_choices(state[i], batch.z[i])
            psi = model.policy.bounded(psi, model.psi.bounds)
            best = self._following(psi, w[i], None if mask is None else mask[i])
            parts.append((best, of_action(psi, next_action[i])))
        best, taken = (model.psi.bounded(torch.cat(each)) for each in zip(*parts, strict=True))
        return best, taken

    def features_and_weights(self, phi: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
        """What psi sums, and the weights for which its policy is greedy."""
        return phi, z

    def adapt_scale(self, phi: Tensor, terminated: Tensor) -> None:
        """Each feature's unit is the size of its recent targets, and its extremes bound its psi.

        The coming phi is a floor under the unit, so that a first rare reward is no huge error.
        """
        lowest, highest = losses.psi_bounds(phi, terminated, self.gamma)
        self.extremes[0].clamp_(max=lowest)
        self.extremes[1].clamp_(min=highest)
        if self.settings.clips_psi:
            self.model.psi.bounds.copy_(self.extremes)
        square = self.settled_square.clamp_(min=phi.square().mean(0))
        scale = square.sqrt().clamp(min=_SMALLEST_SCALE)
        self.model.psi.rescale(scale)
        self.target.rescale(scale)

    def _following(self, next_psi: Tensor, w: Tensor, mask: Tensor | None) -> Tensor:
        """psi of the next action. Among near ties a maximum picks the errors, and they add up."""
        if softness := self.settings.softness * (1 - self.gamma):
            return self.model.policy.softened(next_psi, w, softness, mask)
        return self.model.policy.greedy(next_psi[:, None], w, mask).psi

    def _goals(self, batch: Batch) -> Tensor:
        """The `w` of another row's state: for some rows, the most alike of a few.

        Every value rests on the last steps to the goal, which chance alone would seldom train. A
        row's own later states would not do, as they would make psi count on luck.
        """
        goals = batch.phi[torch.rand_like(batch.weight).argsort()] @ self.goal_map
        near = batch[: math.ceil(_NEAR_GOAL_SHARE * len(batch))]
        with evaluating(self.model.features):
            likeness = self.model.features(replace(near, next_obs=near.obs)) @ goals[:_GOAL_POOL].T
        is_offered = torch.rand_like(likeness) < _OFFERED_GOAL_SHARE
        nearest = goals[likeness.where(is_offered, -math.inf).argmax(1)]
        return torch.cat([nearest, goals[len(near) :]])

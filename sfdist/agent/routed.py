"""Reaches far goals by the policies of near ones, which psi learns far more exactly."""

from abc import ABC, abstractmethod
from functools import cached_property
from itertools import chain, islice, repeat
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from sfdist.agent.branches import may_be_any
from sfdist.agent.continuous import ActorModel
from sfdist.agent.features.phi import LearnedPhi
from sfdist.agent.landmarks import Landmarks
from sfdist.agent.model import Candidates, Model, ModelSpec, evaluating
from sfdist.agent.policy import Choice
from sfdist.agent.routes import Routes
from sfdist.data.batch import Batch
from sfdist.data.tensors import Observations
from sfdist.nets.psi import DiscretePsi

_WAYPOINTS = 4  # that decide an action together, so that their errors cancel
_LAST_RESORT = 1e-3  # the weight of a landmark to which there may be no way
_GAMMAS = 1e-3, 0.999  # a route needs a discount that has a logarithm and a finite sum


class RoutedModel(Model, ABC):
    """A task that is a goal is routed through the landmarks, and any other is played as usual."""

    features: LearnedPhi
    _same_goal = 0.85  # as a cosine

    def __init__(self, spec: ModelSpec, seed: int = 0) -> None:
        super().__init__(spec, seed)
        self.landmarks = Landmarks(spec.landmarks, self.features.dim, self._encoded_width)
        self._gamma, self._psi_gamma = torch.tensor([spec.gamma, spec.discount]).clamp(*_GAMMAS)

    @torch.no_grad()
    def remember(self, batch: Batch) -> None:
        """Is shown each block of rows that it has learned from."""
        with evaluating(self.psi):
            state = self.psi.next_state(batch)
        z = functional.normalize(self.features.goal_weights(batch.phi), dim=1)
        self.landmarks.remember(batch.phi, z, state, batch.terminated)

    def _load_from_state_dict(self, *args: Any) -> None:
        vars(self).pop("_routes", None)
        super()._load_from_state_dict(*args)

    @abstractmethod
    def _values(self, state: Tensor, z: Tensor) -> Tensor:
        """z . psi of z's own policy. state: [1, width], z: [n, d] -> [n]"""

    @abstractmethod
    def _towards(self, state: Tensor, z: Tensor, mask: Tensor | None) -> Tensor:
        """The action on which the policies of z [batch, n, d] agree."""

    @cached_property
    def _routes(self) -> Routes:
        """A goal's value elsewhere, over its value on arrival, is the discount of getting there."""
        phi, z, states, ends = self.landmarks.kept
        values = torch.stack([self._values(state[None], z) for state in states])
        values *= ~ends[:, None]
        on_arrival = (phi * z).sum(1) + self._psi_gamma * values.diagonal().clamp(min=0)
        return Routes(values / on_arrival, float(self._psi_gamma))

    @property
    def _visits(self) -> Tensor:
        """To each landmark, discounted, for one who is there and comes back as soon as can be."""
        return 1 / (1 - self._gamma**self._routes.period)

    def _trusted(self, obs: Observations, z: Tensor, w: Tensor, mask: Tensor | None) -> Choice:
        likeness, goal = (w @ self.landmarks.kept.z.T).max(1)
        if not may_be_any(is_goal := likeness > self._same_goal):
            return super()._trusted(obs, z, w, mask)
        state = self.psi.encode(obs)
        routed = self._follow(state, self.landmarks.nearest(state), goal, w, mask)
        if may_be_any(~is_goal):
            return routed.where(is_goal, super()._trusted(obs, z, w, mask))
        return routed

    def _follow(
        self, state: Tensor, here: Tensor, goal: Tensor, w: Tensor, mask: Tensor | None
    ) -> Choice:
        route, goals = list(self._routes.walk(here, goal)), self.landmarks.z
        ahead = torch.stack(list(islice(chain(route, repeat(goal)), _WAYPOINTS)), dim=1)
        # The task may be the goal of a state between the landmarks.
        is_task = (ahead == goal[:, None]) & ((goals[goal] * w).sum(1, True) > self._same_goal)
        action = self._towards(state, w[:, None].where(is_task[..., None], goals[ahead]), mask)
        forecast = self._forecast(here, torch.stack(route, dim=1))
        return Choice(action, (~is_task[:, 0]).long(), forecast, (forecast * w).sum(1))

    def _forecast(self, here: Tensor, route: Tensor) -> Tensor:
        """The sum of phi under `gamma`, where a landmark stands for the steps until the next.

        here: [batch], route: [batch, hops] -> [batch, d]
        """
        phi, goal = self.landmarks.phi, route[:, -1]
        starts = torch.cat([here[:, None], route[:, :-1]], dim=1)
        before_arrival = (self._routes.steps[starts, route].cumsum(1) - 1).clamp(min=0)
        discount = self._gamma ** functional.pad(before_arrival, (1, 0))
        on_the_way = (-discount.diff()[..., None] * phi[starts]).sum(1) / (1 - self._gamma)
        return on_the_way + (discount[:, -1] * self._visits[goal])[:, None] * phi[goal]


class RoutedActorModel(RoutedModel, ActorModel):
    _same_goal = 0.7  # a goal then always lies between the landmarks

    def _values(self, state: Tensor, z: Tensor) -> Tensor:
        states = state.expand(len(z), -1)
        return (self.psi.of_action(states, z, self.act(states, z)) * z).sum(1)

    def _towards(self, state: Tensor, z: Tensor, mask: Tensor | None) -> Tensor:
        return self.act(state[:, None].expand(-1, z.shape[1], -1), z).mean(1)


class RoutedDiscreteModel(RoutedModel):
    psi: DiscretePsi

    def _values(self, state: Tensor, z: Tensor) -> Tensor:
        mask = self.support.narrow(state, None)
        masks = None if mask is None else mask.expand(len(z), -1)
        return self._best(self._action_values(state, z[None])[0], masks).value

    def _towards(self, state: Tensor, z: Tensor, mask: Tensor | None) -> Tensor:
        return self._best(self._action_values(state, z).sum(1), mask).action

    def _action_values(self, state: Tensor, z: Tensor) -> Tensor:
        """state: [batch, width], z: [batch, n, d] -> [batch, n, actions]"""
        return (self.psi.decode(state, z) * z[:, :, None]).sum(-1)

    def _best(self, values: Tensor, mask: Tensor | None) -> Choice:
        return self.policy.greedy(values[:, None, :, None], values.new_ones(len(values), 1), mask)


class ShortSightedModel(RoutedDiscreteModel):
    """Its psi has a discount of its own and knows only goals, so every task is routed."""

    def training_candidates(self) -> Tensor:
        if not self.landmarks.count:  # it has yet to learn
            return super().training_candidates()
        goals = self.landmarks.kept.z
        return goals[torch.linspace(0, len(goals) - 1, len(self.training_tasks)).long()]

    def _trusted(self, obs: Observations, z: Tensor, w: Tensor, mask: Tensor | None) -> Choice:
        """To the landmark that pays most after the discount, if other steps pay the mean."""
        kept, state = self.landmarks.kept, self.psi.encode(obs)
        here, rewards = self.landmarks.nearest(state), w @ kept.phi.T
        is_sure = self._routes.is_sure[here]
        ordinary = is_sure & ~kept.ends
        mean = (rewards * ordinary).sum(1, True) / ordinary.sum(1, True).clamp(min=1)
        gain = (rewards - mean) * self._visits
        gain -= kept.ends * mean * self._gamma / (1 - self._gamma)  # an end forgoes all later steps
        discount = self._gamma ** self._routes.steps[here].clamp(min=1)
        discount = discount.where(is_sure, _LAST_RESORT * discount)
        return self._follow(state, here, (discount * gain).argmax(1), w, mask)

    def _can_forecast(self, candidates: Candidates) -> bool:
        return self._is_trusted(candidates) or super()._can_forecast(candidates)


def routed_kind(spec: ModelSpec) -> type[RoutedActorModel | RoutedDiscreteModel]:
    if spec.env.is_continuous:
        return RoutedActorModel
    return ShortSightedModel if spec.psi_gamma < 1 else RoutedDiscreteModel

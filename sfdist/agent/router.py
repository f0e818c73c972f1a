"""Reaches far goals by the policies of near ones, which psi learns far more exactly."""

from itertools import chain, islice, repeat
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn import functional

from sfdist.agent.branches import may_be_any
from sfdist.agent.policy import Choice
from sfdist.agent.routes import Routes
from sfdist.data.tensors import Observations
from sfdist.nets.psi import DiscretePsi

if TYPE_CHECKING:
    from sfdist.agent.model import Model

_WAYPOINTS = 4  # that decide an action together, so that their errors cancel
_LAST_RESORT = 1e-3  # the weight of a landmark to which there may be no way
_GAMMAS = 1e-3, 0.999  # a route needs a discount that has a logarithm and a finite sum


class Router:
    """A task that is a goal is routed through the landmarks, and any other is played by GPI."""

    _same_goal = 0.7  # as a cosine; with continuous actions, a goal lies between the landmarks

    def __init__(self, model: "Model") -> None:
        """A goal's value elsewhere, over its value on arrival, is the discount of getting there."""
        self._model, self._landmarks, spec = model, model.landmarks, model.spec
        self._gamma, psi_gamma = torch.tensor([spec.gamma, spec.discount]).clamp(*_GAMMAS)
        phi, z, states, ends = self._landmarks.kept
        values = torch.stack([self._values(state[None], z) for state in states]) * ~ends[:, None]
        on_arrival = (phi * z).sum(1) + psi_gamma * values.diagonal().clamp(min=0)
        self._routes = Routes(values / on_arrival, float(psi_gamma))
        # To each landmark, discounted, for one who is there and comes back as soon as can be.
        self._visits = 1 / (1 - self._gamma**self._routes.period)

    def choose(self, obs: Observations, w: Tensor, mask: Tensor | None) -> Choice:
        likeness, goal = (w @ self._landmarks.kept.z.T).max(1)
        if not may_be_any(is_goal := likeness > self._same_goal):
            return self._unrouted(obs, w, mask)
        state = self._model.psi.encode(obs)
        routed = self._follow(state, self._landmarks.nearest(state), goal, w, mask)
        if may_be_any(~is_goal):
            return routed.where(is_goal, self._unrouted(obs, w, mask))
        return routed

    def _unrouted(self, obs: Observations, w: Tensor, mask: Tensor | None) -> Choice:
        return self._model.under_gamma(self._model.gpi(obs, w, "trusted", mask))

    def _values(self, state: Tensor, z: Tensor) -> Tensor:
        """z . psi of z's own policy. state: [1, width], z: [n, d] -> [n]"""
        states = state.expand(len(z), -1)
        return (self._model.psi.of_action(states, z, self._model.act(states, z)) * z).sum(1)

    def _towards(self, state: Tensor, z: Tensor, mask: Tensor | None) -> Tensor:
        """The action on which the policies of z [batch, n, d] agree."""
        return self._model.act(state[:, None].expand(-1, z.shape[1], -1), z).mean(1)

    def _follow(
        self, state: Tensor, here: Tensor, goal: Tensor, w: Tensor, mask: Tensor | None
    ) -> Choice:
        route, goals = list(self._routes.walk(here, goal)), self._landmarks.z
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
        phi, goal = self._landmarks.phi, route[:, -1]
        starts = torch.cat([here[:, None], route[:, :-1]], dim=1)
        before_arrival = (self._routes.steps[starts, route].cumsum(1) - 1).clamp(min=0)
        discount = self._gamma ** functional.pad(before_arrival, (1, 0))
        on_the_way = (-discount.diff()[..., None] * phi[starts]).sum(1) / (1 - self._gamma)
        return on_the_way + (discount[:, -1] * self._visits[goal])[:, None] * phi[goal]


class DiscreteRouter(Router):
    _same_goal = 0.85

    def _values(self, state: Tensor, z: Tensor) -> Tensor:
        mask = self._model.support.narrow(state, None)
        masks = None if mask is None else mask.expand(len(z), -1)
        return self._best(self._action_values(state, z[None])[0], masks).value

    def _towards(self, state: Tensor, z: Tensor, mask: Tensor | None) -> Tensor:
        mask = self._model.support.narrow(state, mask)
        return self._best(self._action_values(state, z).sum(1), mask).action

    def _action_values(self, state: Tensor, z: Tensor) -> Tensor:
        """state: [batch, width], z: [batch, n, d] -> [batch, n, actions]"""
        assert isinstance(self._model.psi, DiscretePsi)
        return (self._model.psi.decode(state, z) * z[:, :, None]).sum(-1)

    def _best(self, values: Tensor, mask: Tensor | None) -> Choice:
        one = values.new_ones(len(values), 1)
        return self._model.policy.greedy(values[:, None, :, None], one, mask)


class ShortSightedRouter(DiscreteRouter):
    """Around a psi with a lower discount than `gamma`, every task is routed."""

    def choose(self, obs: Observations, w: Tensor, mask: Tensor | None) -> Choice:
        """To the landmark that pays most after the discount, if other steps pay the mean."""
        kept, state = self._landmarks.kept, self._model.psi.encode(obs)
        here, rewards = self._landmarks.nearest(state), w @ kept.phi.T
        is_sure = self._routes.is_sure[here]
        ordinary = is_sure & ~kept.ends
        mean = (rewards * ordinary).sum(1, True) / ordinary.sum(1, True).clamp(min=1)
        gain = (rewards - mean) * self._visits
        gain -= kept.ends * mean * self._gamma / (1 - self._gamma)  # an end forgoes all later steps
        discount = self._gamma ** self._routes.steps[here].clamp(min=1)
        discount = discount.where(is_sure, _LAST_RESORT * discount)
        return self._follow(state, here, (discount * gain).argmax(1), w, mask)


def build_router(model: "Model") -> Router:
    if model.spec.env.is_continuous:
        return Router(model)
    return (ShortSightedRouter if model.spec.psi_gamma < 1 else DiscreteRouter)(model)

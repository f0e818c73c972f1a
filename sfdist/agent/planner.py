"""Value iteration on the MDP that an agent has counted, as in Lehnert and Littman (2018).

The reward of a step is w . phi. Wherever the counts cannot vouch for a plan, psi's own policy acts.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.linalg import splu
from torch import Tensor

from sfdist.agent.branches import may_be_any
from sfdist.agent.counts import Counts
from sfdist.agent.policy import Choice
from sfdist.data.tensors import Observations, mask_tensor, to_tensors

if TYPE_CHECKING:
    from sfdist.agent.model import Model

_LEAST_PREDICTED = 0.9  # of the held-out steps
_MOST_OUTCOMES = 2**20  # states times actions times the most outcomes of one action
_MOST_GAMMA = 0.999  # with no discount, waiting for ever would tie with going to the goal
_LEFT_OUT, _MOST_SWEEPS = 1e-3, 1000  # the first is the weight of the steps beyond the sweeps
_ROWS_PER_ACTION = 5  # in a state with fewer, an action may be untried by mere chance
_FEW_ROWS, _RARE_SHARE = 10, 0.05  # of an action, and of the rows of its state's likeliest
_DOUBLINGS = 3  # psi's own policy is followed for 2^3 steps
_KEPT_PLANS = 64


def why_not_planned(counts: Counts | None) -> str | None:
    if counts is None:
        return "it plans only over a list of discrete actions, and with no memory"
    if counts.is_full:
        return "its observations, or the steps between them, are too many to count"
    if (share := counts.predicted_share) < _LEAST_PREDICTED:
        return f"only {share:.0%} of the held-out steps had been counted before"
    if len(_keys(to_tensors(states := counts.states)).unique(dim=0)) < len(states):
        return "it has seen one observation with several masks, or two that float32 takes for one"
    edges = counts.edges
    pairs = np.unique(np.stack([edges.state, edges.action]), axis=1, return_counts=True)[1]
    if len(states) * (edges.action.max() + 1) * pairs.max() > _MOST_OUTCOMES:
        return "its actions have too many outcomes"
    return None


class OwnPolicy:
    """In place of a planner that could not be checked."""

    def __init__(self, model: "Model") -> None:
        self._model = model

    def choose(self, obs: Observations, w: Tensor, mask: Tensor | None) -> Choice:
        return self._model.under_gamma(self._model.gpi(obs, w, "task", mask))


class Planner(OwnPolicy):
    def __init__(self, model: "Model", counts: Counts) -> None:
        super().__init__(model)
        states, self._gamma = counts.states, min(model.spec.gamma, _MOST_GAMMA)
        self._states, self._legal = to_tensors(states), mask_tensor(states)
        self._keys = _keys(self._states)
        self._mixture = torch.tensor(np.random.default_rng(0).normal(size=self._keys.shape[1]))
        self._tabulate(counts)
        horizon = math.log(_LEFT_OUT) / math.log(max(self._gamma, _LEFT_OUT))
        self._sweeps = min(math.ceil(horizon), _MOST_SWEEPS)
        self._plan = lru_cache(_KEPT_PLANS)(self._new_plan)

    def choose(self, obs: Observations, w: Tensor, mask: Tensor | None) -> Choice:
        keys = _keys(obs)
        mixed, theirs = (each.double() @ self._mixture for each in (keys, self._keys))
        state = (mixed[:, None] - theirs).abs().argmin(1)
        values, defers, psi = self._look_up(state, w)
        allowed = self._tried[state]
        if mask is not None:  # it may bar the best action for good, so waiting must not count on it
            stays = (self._discount[state] * (self._following[state] == state[:, None, None])).sum(
                2
            )
            values = (values - stays * values.amax(1, keepdim=True)) / (1 - stays)
            allowed = allowed & mask
        action = values.where(allowed, -math.inf).argmax(1)
        forecast = psi(action)
        planned = Choice(action, torch.zeros_like(action), forecast, (forecast * w).sum(1))
        is_sound = (self._keys[state] == keys).all(1) & allowed.any(1) & ~defers
        if may_be_any(~is_sound):
            return planned.where(is_sound, super().choose(obs, w, mask))
        return planned

    def _tabulate(self, counts: Counts) -> None:
        """Each pair of a state and an action gets a row of outcomes, padded with zeros."""
        states, edges, model = counts.states, counts.edges, self._model
        shape, samples = (len(states), model.spec.env.actions.size), edges.counts.sum(1)
        pair = np.ravel_multi_index((edges.state, edges.action), shape)
        tries = np.bincount(pair, samples, math.prod(shape))
        chance, place = (
            samples / tries[pair],
            (pair, np.arange(len(pair)) - pair.searchsorted(pair)),
        )
        following = np.zeros((len(tries), place[1].max() + 1), int)
        discount = np.zeros(following.shape)
        following[place], discount[place] = (
            edges.next_state,
            self._gamma * chance * ~edges.terminated,
        )
        phi = model.summed(torch.tensor(model.phi(counts.steps))).double().numpy()
        mean_phi = (
            sparse.csr_array((chance, (pair, np.arange(len(pair)))), (len(tries), len(pair))) @ phi
        )
        # What follows a state that was never left is unknown, so it pays as the average step does.
        tried = _is_tried(rows := tries.reshape(shape) / counts.samples_per_row)
        is_last = np.repeat(~tried.any(1), shape[1])
        mean_phi[is_last] = samples @ phi / samples.sum() / (1 - self._gamma)
        self._following = torch.tensor(following).unflatten(0, shape)
        self._discount = torch.tensor(discount).unflatten(0, shape)
        self._phi = torch.tensor(mean_phi).unflatten(0, shape)
        self._tried = torch.tensor(tried)
        self._barred = torch.tensor(np.where(tried.ravel() | is_last, 0, -np.inf)).view(shape)
        is_thin = rows.sum(1) < _ROWS_PER_ACTION * shape[1]
        is_left = np.isin(np.arange(len(states)), edges.next_state[~edges.terminated]) | tried.any(
            1
        )
        self._is_open = torch.tensor(~tried & (is_thin & is_left)[:, None])
        if self._legal is not None:
            self._is_open &= self._legal
        # Under a lower discount, psi's values cannot be set against a plan's.
        self._may_defer = bool(self._is_open.any()) and model.spec.discount >= model.spec.gamma

    def _look_up(
        self, state: Tensor, w: Tensor
    ) -> tuple[Tensor, Tensor, Callable[[Tensor], Tensor]]:
        """For each row: its actions' values, whether it defers, and the forecast of an action."""
        rows = torch.arange(len(w))
        if torch.compiler.is_exporting():  # a file can keep no plans, and gives no forecast
            values = self._values(w)
            return values[rows, state], self._defers(w, values)[0][rows, state], lambda _: w
        tasks, which = w.unique(dim=0, return_inverse=True)
        values = self._phi.new_empty(len(w), self._phi.shape[1])
        defers, later = (
            torch.empty(len(w), dtype=torch.bool),
            torch.empty(*values.shape, w.shape[1]),
        )
        for index, task in enumerate(tasks):
            its_values, its_defers, psi = self._plan(tuple(task.tolist()))
            at = state[own := which == index]
            values[own], defers[own] = its_values[at], its_defers[at]
            onward = (self._discount[at, ..., None] * psi[self._following[at]]).sum(2)
            later[own] = (self._phi[at] + onward).float()
        return values, defers, lambda action: later[rows, action]

    def _new_plan(self, task: tuple[float, ...]) -> tuple[Tensor, Tensor, Tensor]:
        """With its successor features [states, d], which are psi's own wherever it defers."""
        values = self._values(w := torch.tensor([task]))
        defers, own = (each[0] for each in self._defers(w, values))
        taken = torch.arange(count := len(defers)), values[0].argmax(1)
        following, discount = self._following[taken], self._discount[taken] * ~defers[:, None]
        place = np.indices(following.shape)[0].ravel(), following.numpy().ravel()
        moves = sparse.csc_array((discount.numpy().ravel(), place), (count, count))
        phi = own.double().where(defers[:, None], self._phi[taken]).numpy()
        psi = splu(sparse.eye_array(count, format="csc") - moves).solve(phi)
        return values[0], defers, torch.tensor(psi).float()

    def _values(self, w: Tensor) -> Tensor:
        """[tasks, d] -> [tasks, states, actions]"""
        values = reward = self._phi @ w.double().T + self._barred[..., None]
        discount = self._discount[..., None]
        for _ in range(self._sweeps):
            values = reward + (discount * values.amax(1)[self._following]).sum(2)
        return values.permute(2, 0, 1)

    def _defers(self, w: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """Whether psi promises more than the plan, by way of an action that the data has missed.

        The counts cannot refute that. It gives [tasks, states], and psi as [tasks, states, d].
        """
        states = torch.arange(count := len(self._keys))
        z = w[:, None].expand(-1, count, -1)
        if not self._may_defer:
            return w.new_zeros(len(w), count, dtype=torch.bool), z
        every = states.repeat(len(w))
        legal = None if self._legal is None else self._legal[every]
        own = self._model.gpi(
            [leaf[every] for leaf in self._states], z.flatten(0, 1), "task", legal
        )
        action, promises_more = (
            own.action.view(-1, count),
            own.value.view(-1, count) > values.amax(2),
        )
        likeliest = self._following.gather(2, self._discount.argmax(2, keepdim=True))[..., 0]
        likeliest = likeliest.where(self._discount.sum(2) > 0, states[:, None])
        defers, ahead = self._is_open[states, action], likeliest[states, action]
        for _ in range(_DOUBLINGS):
            defers, ahead = defers | defers.gather(1, ahead), ahead.gather(1, ahead)
        return defers & promises_more, own.psi.view(-1, count, w.shape[1])


def _is_tried(rows: np.ndarray) -> np.ndarray:
    """A few tries of an action that the data avoids may have been lucky. rows: [states, actions]"""
    return (rows > 0) & ((rows >= _FEW_ROWS) | (rows >= _RARE_SHARE * rows.max(1, keepdims=True)))


def _keys(obs: Observations) -> Tensor:
    """In float32, as an exported file is given them."""
    return torch.cat([leaf.reshape(-1, math.prod(leaf.shape[1:])).float() for leaf in obs], dim=1)


def build_planner(model: "Model") -> OwnPolicy:
    if model.counts is None or why_not_planned(model.counts):
        return OwnPolicy(model)
    return Planner(model, model.counts)

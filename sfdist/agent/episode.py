"""One episode of a loaded agent, and the observations and masks that a user gives it."""

import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sfdist.agent.inference import checked_records
from sfdist.agent.model import Candidates, Model
from sfdist.agent.policy import Choice
from sfdist.base.errors import InputError, SfdistWarning
from sfdist.data.masks import checked_mask, find_mask, require_an_action
from sfdist.data.tensors import Observations, to_tensors
from sfdist.data.transitions import EnvSpec


class Episode:
    """From `Agent.episode`. It takes each action that it gives to have been played."""

    def __init__(self, model: Model, w: Tensor, candidates: Candidates) -> None:
        self._model, self._w, self._candidates = model, w, candidates
        self._carry = model.blank(1)

    def act(self, obs: Any, mask: Any = None) -> Any:
        """The action for the episode's next observation."""
        return self._model.spec.env.actions.one_to_env(self._step(obs, mask).action[0].numpy())

    def _step(self, obs: Any, mask: Any) -> Choice:
        env = self._model.spec.env
        leaves, legal = (
            leaves_of(env, [obs]),
            legal_in(env, [obs], None if mask is None else [mask]),
        )
        choice, self._carry = self._model.step(
            leaves, self._w, self._carry, self._candidates, legal
        )
        return choice


def leaves_of(env: EnvSpec, observations: Iterable[Any]) -> Observations:
    records = checked_records(env, observations)
    if stray := env.observations.first_stray(records):
        warnings.warn(f"the observation {stray}", SfdistWarning, stacklevel=4)
    return to_tensors(records)


def legal_in(env: EnvSpec, observations: list[Any], masks: Any) -> Tensor | None:
    """What both the observations' own masks and the given ones allow."""
    source, found = env.action_mask or "", []
    if masks is None and source.startswith("info:"):
        raise InputError(
            f"this agent was trained with env.action_mask={source}, so it knows nothing of illegal "
            f"actions. Pass mask=info[{source.removeprefix('info:')!r}]"
        )
    if masks is not None and not (hasattr(masks, "__len__") and len(masks) == len(observations)):
        raise InputError(f"mask must have a row for each of the {len(observations)} observations")
    try:
        if masks is not None:
            found.append([checked_mask(env.actions, mask) for mask in masks])
        if source.startswith("obs:"):
            found.append(
                [checked_mask(env.actions, find_mask(source, obs, {})) for obs in observations]
            )
        return torch.tensor(require_an_action(env.actions, np.all(found, 0))) if found else None
    except InputError as error:
        raise InputError(f"the mask {error}") from None

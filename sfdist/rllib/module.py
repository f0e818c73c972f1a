"""GPI as a TorchRLModule. Saved RLlib checkpoints name this class by its path: do not move it."""

import logging
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from gymnasium import spaces
from pyarrow.fs import LocalFileSystem
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.core.rl_module.torch import TorchRLModule
from ray.rllib.utils.numpy import convert_to_numpy
from torch import Tensor
from torch.nn import functional

from sfdist.agent.model import ModelSpec, build_model
from sfdist.base.errors import InputError
from sfdist.data.masks import checked_masks, find_mask
from sfdist.data.transitions import EnvSpec, Weights
from sfdist.nets.memory import Carry

ACTION_MASK = "action_mask"
# RLlib warns of its own use of a deprecated class whenever a module is built.
logging.getLogger("ray._common.deprecation").setLevel(logging.ERROR)


class GPIModule(TorchRLModule):
    """Takes {"observation": the environment's own, "w": weights on phi}, and gives actions."""

    def setup(self) -> None:
        self.model = build_model(ModelSpec.from_json(self.model_config["agent"]))  # type: ignore[index]
        self.candidates = self.model.spec.candidates

    def train(self, mode: bool = True) -> Self:
        """RLlib switches to training after each inference, which would wake a user's dropout."""
        return super().train(False) if self.training else self

    def get_initial_state(self) -> dict[str, np.ndarray]:
        return {name: part[0].numpy() for name, part in self.model.blank(1).items()}

    def _forward(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        """With memory, RLlib's batches have a second axis for time."""
        if not self.is_stateful():
            return {Columns.ACTIONS: self._act(batch[Columns.OBS], {})[0]}
        obs, actions = batch[Columns.OBS], []
        carry = {name: torch.as_tensor(part) for name, part in batch[Columns.STATE_IN].items()}
        for time in range(obs["w"].shape[1]):
            action, carry = self._act(_at(obs, time), carry)
            actions.append(action)
        return {Columns.ACTIONS: torch.stack(actions, dim=1), Columns.STATE_OUT: carry}

    def _act(self, obs: dict[str, Any], carry: Carry) -> tuple[Tensor, Carry]:
        env = self.model.spec.env
        chosen, carry = self._step(
            env.observations.split(obs["observation"]), obs["w"], carry, _mask(env, obs)
        )
        return torch.as_tensor(
            env.actions.to_env(chosen.cpu().numpy()), device=chosen.device
        ), carry

    def _step(
        self, leaves: list[Any], w: Any, carry: Carry, mask: Tensor | None
    ) -> tuple[Tensor, Carry]:
        w = functional.normalize(torch.as_tensor(w).double(), dim=-1, eps=1e-300).float()
        choice, carry = self.model.step(
            list(map(torch.as_tensor, leaves)), w, carry, self.candidates, mask
        )
        return choice.action, carry


def _at(tree: Any, time: int) -> Any:
    if isinstance(tree, dict):
        return {key: _at(item, time) for key, item in tree.items()}
    if isinstance(tree, tuple):
        return tuple(_at(item, time) for item in tree)
    return tree[:, time] if isinstance(tree, np.ndarray | Tensor) else tree


def _mask(env: EnvSpec, obs: dict[str, Any]) -> Tensor | None:
    source, w = env.action_mask or "", torch.as_tensor(obs["w"])
    if not source and ACTION_MASK not in obs:
        return None
    try:
        is_inside = source.startswith("obs:") and ACTION_MASK not in obs
        given = (
            find_mask(source, obs["observation"], {})
            if is_inside
            else find_mask(f"obs:{ACTION_MASK}", obs, {})
        )
        return torch.as_tensor(
            checked_masks(env.actions, convert_to_numpy(given), len(w)), device=w.device
        )
    except InputError as error:
        raise InputError(f"the module's {ACTION_MASK} {error}") from None


def observation_space(env: EnvSpec, dim: int) -> spaces.Dict:
    parts = {"observation": env.observations.space, "w": spaces.Box(-np.inf, np.inf, (dim,))}
    if (env.action_mask or "").startswith("info:"):
        parts[ACTION_MASK] = spaces.Box(0, 1, (env.actions.size,))
    return spaces.Dict(parts)


def export(spec: ModelSpec, weights: Weights, path: Path) -> None:
    """Write a checkpoint that `RLModule.from_checkpoint` opens."""
    module: Any = RLModuleSpec(
        module_class=GPIModule,
        observation_space=observation_space(spec.env, build_model(spec).features.dim),
        action_space=spec.env.actions.space,
        inference_only=True,
        model_config={"agent": spec.to_json(), "max_seq_len": 1},
    ).build()
    module.model.load_weights(weights)
    # Without a file system, RLlib reads the path as a URI, which a space or an accent breaks.
    module.save_to_path(path, filesystem=LocalFileSystem())

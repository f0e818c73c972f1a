"""Networks that could not learn soundly are refused before any training."""

import numpy as np
import torch

from sfdist.agent.features.phi import is_reward_free
from sfdist.agent.model import NO_ROUTES, ModelSpec, build_model
from sfdist.base.errors import InputError
from sfdist.config.schema import Config
from sfdist.data.tensors import mask_tensor, to_tensors
from sfdist.data.transitions import EnvSpec, Transitions


def require_reward_free(config: Config) -> None:
    """Of the keys that need such features."""
    if config.tasks.reward and not (config.start_from and is_reward_free(config.features)):
        raise InputError("tasks.reward: refines a reward-free agent, which start_from must name")
    if is_reward_free(config.features):
        return
    if config.learner.psi_gamma < 1:
        raise InputError("learner.psi_gamma: is only for reward-free features")
    if config.gpi.candidates == "routes":
        raise InputError(NO_ROUTES)


def require_fitting_memory(config: Config, env: EnvSpec) -> None:
    network, rows, layout = config.network, config.learner.batch_size, env.observations
    if network.memory == "stack" and any(map(layout.is_stack, layout.leaves)):
        raise InputError(
            f"network.memory: {config.env.id} stacks its frames already. Drop its own stack, "
            "which the replay would store whole at every step"
        )
    if network.memory == "gru" and rows < (needed := 2 * (network.memory_steps or 1)):
        raise InputError(
            f"learner.batch_size: must be at least {needed}, to hold a sequence of "
            f"network.memory_steps={network.memory_steps} and its burn-in, not {rows}"
        )


def require_whole_state(spec: ModelSpec, obs: np.ndarray) -> None:
    """Only weights travel, so an encoder with other random state would differ in every actor."""
    trained, copy = build_model(spec, seed=1), build_model(spec, seed=2)
    copy.load_weights(trained.weights())
    with torch.no_grad():
        seen = [(model, model.at_start(to_tensors(obs))) for model in (trained, copy)]
        encoded = [model.psi.encode(leaves) for model, leaves in seen]
    if not torch.allclose(encoded[0], encoded[1], equal_nan=True):
        raise InputError(
            f"network.encoder: two copies of {spec.network.encoder} with the same state_dict give "
            "different outputs. Keep random tensors with register_buffer, and add noise only in "
            "training mode"
        )
    w = torch.eye(1, trained.features.dim).expand(len(obs), -1)
    psi = [model.choose(leaves, w, "task", mask_tensor(obs)).psi for model, leaves in seen]
    if not torch.allclose(psi[0], psi[1], equal_nan=True):
        raise InputError(
            f"network.psi: two copies of {spec.network.psi} with the same state_dict give "
            "different outputs. Keep random tensors with register_buffer"
        )
    cumulants = np.zeros((len(obs), spec.env.num_cumulants), np.float32)
    steps = Transitions.of_steps(obs, spec.env.actions.zeros(len(obs)), obs[::-1], cumulants)
    if not np.allclose(trained.phi(steps), copy.phi(steps), equal_nan=True):
        raise InputError(
            f"features.kind: two copies of {spec.features.kind} with the same state_dict give "
            "different features. Keep random tensors with register_buffer"
        )

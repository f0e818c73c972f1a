"""Finds the z of each reward for which a reward-free agent is to be refined."""

from dataclasses import replace

import numpy as np
import torch

from sfdist.agent.features.phi import is_reward_free
from sfdist.agent.model import ModelSpec
from sfdist.agent.policy import unit
from sfdist.agent.region import TrainedRegion
from sfdist.agent.saved import read_steps
from sfdist.base.errors import InputError
from sfdist.base.seeding import stream
from sfdist.config.schema import Config
from sfdist.data.batch import Batch
from sfdist.data.sampling import Windows
from sfdist.data.sets.dataset import Dataset
from sfdist.data.sets.stored import StoredReplay
from sfdist.data.transitions import Transitions
from sfdist.methods.refinement import REACH, rewards_for
from sfdist.training.labelled import collect_labelled
from sfdist.training.origin import Origin
from sfdist.training.probe import World


def is_refinement(config: Config) -> bool:
    return bool(
        config.start_from and config.tasks.names_rewards and is_reward_free(config.features)
    )


def require_stored_rewards(config: Config, data: Dataset, pays_otherwise: bool) -> None:
    if not config.tasks.reward and (pays_otherwise or not data.has_rewards):
        raise InputError(
            f"tasks.fixed: weighs the environment's cumulants, which {data.path} does not hold. "
            "Give the reward as a function, with tasks.reward=module:function"
        )


def refined(spec: ModelSpec, config: Config, origin: Origin, steps: Transitions) -> ModelSpec:
    model = origin.snapshot.to_model(origin.spec)
    with torch.no_grad():
        rewards = rewards_for(config, spec)(Batch.of(steps)).double().numpy()
    w = np.array([fit.w for fit in model.fit_tasks(model.phi(steps), rewards)])
    if not w.any(1).all():
        raise InputError(
            f"{'tasks.reward' if config.tasks.reward else 'tasks.fixed'}: pays nothing in any of "
            f"{len(steps):,} of the agent's steps, so there is no policy for it to start from"
        )
    z, units = unit(w).tolist(), np.linalg.norm(w, axis=1).tolist()
    return replace(spec, training_tasks=z, reward_units=units, region=TrainedRegion(None, z, REACH))


def first_steps(
    spec: ModelSpec, config: Config, origin: Origin, data: Dataset | None, world: World | None
) -> Transitions:
    """The run keeps them for all inference, so that each reward's w stays what it was."""
    if not origin.difference and (saved := read_steps(origin.folder)):
        return saved
    count = config.evaluation.labelled_steps
    if data:
        return StoredReplay(data, Windows(1)).peek(count, stream(config.seed, "labelled"))
    assert world is not None
    player = replace(origin.spec, env=spec.env, reward_units=[])
    return collect_labelled(config, player, world.factory, origin.snapshot, count)

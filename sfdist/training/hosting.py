"""A saved agent in an environment, which need not be the one that it was trained in."""

from dataclasses import replace

from sfdist.agent.features.phi import is_reward_free
from sfdist.agent.model import ModelSpec
from sfdist.base.errors import InputError
from sfdist.base.paths import Location
from sfdist.config.loading import CONFIG, load_config
from sfdist.data.transitions import EnvSpec
from sfdist.envs.factory import EnvFactory
from sfdist.envs.hosting import Guest, obstacle
from sfdist.tracking.console import say
from sfdist.training.fingerprint import change_from
from sfdist.training.inputs import Inputs


def host(
    run_dir: Location, factory: EnvFactory, agent: ModelSpec
) -> tuple[EnvFactory, EnvSpec, list[str]]:
    """The environment as the agent must meet it, and warnings. Refuses one that it cannot play."""
    trained, inputs = load_config(run_dir / CONFIG), Inputs.latest(run_dir)
    env, has_tasks = factory.first_step()[0], not is_reward_free(agent.features)
    if trained.data.path:
        _refuse(factory, obstacle(env, agent.env))
        guest = Guest(env, agent.env)
        # An agent that has met an environment needs the same spaces, but it obeys any mask.
        met = replace(env if trained.env.id else guest.spec, action_mask=None)
        _refuse(factory, met.difference_from(agent.env, has_tasks))
        factory, env = factory.hosting(guest), guest.spec
        mismatches = inputs.extent.mismatches(factory, env, has_tasks) if inputs.extent else []
        warnings = [each.text for each in mismatches]
        if not (inputs.extent or trained.env.id):
            warnings += [f"the run cannot tell whether its data came from {factory.id}"]
    else:
        _refuse(factory, env.difference_from(agent.env, has_tasks))
        env, warnings = env.encoded_as(agent.env), []
    if factory.config == trained.env and (change := change_from(inputs.fingerprint or [], factory)):
        warnings += [f"{factory.id} has changed since the run, as {change}"]
    for warning in warnings:
        say(f"Warning: {warning}.")
    return factory, env, warnings


def _refuse(factory: EnvFactory, difference: str | None) -> None:
    if difference:
        raise InputError(
            f"env.id: {factory.id} differs from the training environment in {difference}"
        )

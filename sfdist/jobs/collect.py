"""`sfdist collect`: episodes of a run's agent or of random play, as a Minari data set."""

import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from sfdist.agent.model import Model
from sfdist.agent.policy import unit
from sfdist.agent.saved import read_agent
from sfdist.base.errors import InputError
from sfdist.base.paths import location
from sfdist.base.seeding import GlobalRandomness, draw_seed, repeatable_torch, stream
from sfdist.base.watchdog import watchdog
from sfdist.config.loading import CONFIG, load, load_config
from sfdist.config.schema import CollectConfig, Config
from sfdist.data.observations import masks_of
from sfdist.data.sets.dataset import Dataset
from sfdist.data.sets.minari import write_minari
from sfdist.data.tensors import mask_tensor, to_tensors
from sfdist.data.transitions import EnvSpec, Transitions
from sfdist.envs.adapter import CumulantEnv
from sfdist.envs.factory import EnvFactory
from sfdist.learning.tasks import TaskSampler
from sfdist.methods.choice import method_class
from sfdist.tracking.console import heartbeat, say
from sfdist.training.probe import hosting

_FOR_RANDOM_PLAY = "env.", "seed="
_FOR_AN_AGENT = *_FOR_RANDOM_PLAY, "tasks.", "gpi.candidates="


class RandomPlayer:
    def __init__(self, spec: EnvSpec, rng: np.random.Generator) -> None:
        self._actions, self._rng = spec.actions, rng

    def begin(self) -> None:
        """An episode."""

    def act(self, obs: np.ndarray) -> np.ndarray:
        """From one record, for one step."""
        return self._actions.random_legal(self._rng, 1, masks_of(obs))


@dataclass
class AgentPlayer:
    """Plays a task of its own in each episode."""

    model: Model
    tasks: TaskSampler
    config: Config
    epsilon: float
    rng: np.random.Generator

    def begin(self) -> None:
        task = torch.tensor(unit(self.tasks.sample(self.rng, 1)))
        self._w, self._carry = self.model.features.directions(task).detach(), self.model.blank(1)

    def act(self, obs: np.ndarray) -> np.ndarray:
        model, candidates = self.model, self.config.gpi.candidates
        choice, carry = model.step(
            to_tensors(obs), self._w, self._carry, candidates, mask_tensor(obs)
        )
        action = choice.action.numpy()
        if self.rng.random() < self.epsilon:
            action = model.spec.env.actions.random_legal(self.rng, 1, masks_of(obs))
        self._carry = model.psi.memory.with_action(carry, torch.from_numpy(action))
        return action


def collect(source: str | None, overrides: Sequence[str]) -> None:
    """`source` is a run's folder, or for random play a preset, a YAML file or nothing."""
    own = [each for each in overrides if each.partition("=")[0] in CollectConfig.model_fields]
    asked, settings = load(CollectConfig, None, own), [s for s in overrides if s not in own]
    if asked.out is None or asked.steps is None:
        raise InputError("out and steps: both are needed, as in out=data/mine steps=100_000")
    out = asked.out.expanduser().absolute()
    if out.is_file() or (out / "data").exists():
        raise InputError(f"out: {out} is a file or holds data already; choose another folder")
    if out.suffix in (".npz", ".hdf5", ".h5"):
        raise InputError(f"out: a Minari data set is a folder, so leave out {out.suffix}")
    run_dir = source and location(source).expanduser()
    is_run = bool(run_dir and run_dir.is_dir() and (run_dir / CONFIG).exists())
    config = load_config(run_dir / CONFIG if run_dir and is_run else source, *settings)
    _require_known(settings, asked, is_run)
    factory, rng = EnvFactory(config.env, takes_scalar=True), stream(config.seed, "collect")
    with watchdog(config.timeout_s), repeatable_torch(config.seed, threads=1), heartbeat():
        player: RandomPlayer | AgentPlayer = RandomPlayer(spec := factory.first_step()[0], rng)
        if run_dir and is_run:
            agent, snapshot = read_agent(run_dir, asked.step)
            model, factory = snapshot.to_model(agent), hosting(run_dir, factory, spec, agent)[0]
            if not model.features.has_tasks and any(s.startswith("tasks.") for s in settings):
                raise InputError("tasks: this agent knows no reward, so it plays a random w")
            tasks = method_class(agent.method).played_tasks(config, model)
            player, spec = (
                AgentPlayer(model, tasks, config, asked.epsilon, rng),
                factory.first_step()[0],
            )
        with GlobalRandomness(draw_seed(rng)).active(), closing(factory.make()) as env:
            _write(
                out,
                spec,
                _episodes(env, spec, player, asked.steps, rng),
                source if is_run else None,
            )
    say(f"Wrote {Dataset.check(out, None, None)}\nTo train on it, set data.path={out}")


def _require_known(settings: Sequence[str], asked: CollectConfig, is_run: bool) -> None:
    for setting in settings:
        if not setting.startswith(_FOR_AN_AGENT if is_run else _FOR_RANDOM_PLAY):
            raise InputError(
                f"{setting.partition('=')[0]}: has no effect here; collect takes out, steps, seed "
                "and env.*, and with a run also step, epsilon, tasks.* and gpi.candidates"
            )
    if not is_run and (asked.epsilon or asked.step is not None):
        raise InputError("epsilon and step: are for a run's agent, but no run's folder is given")


def _episodes(
    env: CumulantEnv,
    spec: EnvSpec,
    player: RandomPlayer | AgentPlayer,
    steps: int,
    rng: np.random.Generator,
) -> Iterator[Transitions]:
    """The last is cut short where the steps run out."""
    while steps:
        records, actions, results = [env.reset(draw_seed(rng))], [], []
        player.begin()
        is_over = False
        while not is_over:
            actions.append(player.act(np.array(records[-1:], spec.observations.dtype))[0])
            results.append(step := env.step(actions[-1]))
            records.append(step.obs)
            steps -= 1
            is_over = step.terminated or step.truncated or not steps
        obs, cumulants = np.array(records, spec.observations.dtype), [r.cumulants for r in results]
        is_last = np.arange(len(actions)) == len(actions) - 1
        ends = is_last & step.terminated, is_last & (step.truncated or not step.terminated)
        rewards = np.array(cumulants)
        yield Transitions(obs[:-1], np.array(actions), rewards, obs[1:], *ends, 0 * rewards)


def _write(out: Path, spec: EnvSpec, episodes: Iterator[Transitions], run: str | None) -> None:
    """Whole or not at all, as half of a data set would be read without a word."""
    out.mkdir(parents=True, exist_ok=True)
    name = re.sub(r"[^\w-]+", "-", out.name)
    dataset_id = name if re.search(r"-v\d+$", name) else f"{name}-v0"
    with tempfile.TemporaryDirectory(prefix=".", dir=out) as folder:
        policy = f"the sfdist agent of {run}" if run else "uniformly random actions"
        write_minari(
            Path(folder, "data"), spec, episodes, dataset_id=dataset_id, algorithm_name=policy
        )
        Path(folder, "data").rename(out / "data")

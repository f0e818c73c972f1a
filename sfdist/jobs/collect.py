"""`sfdist collect`: episodes of a run's agent or of random play, as a Minari data set."""

import fcntl
import os
import re
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from sfdist.agent.model import Model
from sfdist.agent.policy import unit
from sfdist.agent.saved import read_agent
from sfdist.base.errors import InputError, SfdistError
from sfdist.base.paths import location
from sfdist.base.seeding import GlobalRandomness, draw_seed, repeatable_torch, stream
from sfdist.base.signals import HeldSignals
from sfdist.base.watchdog import watchdog
from sfdist.config.commands import CollectConfig
from sfdist.config.loading import CONFIG, load, load_config
from sfdist.config.schema import Config
from sfdist.data.observations import masks_of
from sfdist.data.sets.formats import data_files_in
from sfdist.data.sets.minari import METADATA
from sfdist.data.sets.writing import write_minari
from sfdist.data.tensors import mask_tensor, to_tensors
from sfdist.data.transitions import EnvSpec, Rollout, Transitions
from sfdist.envs.batch import EnvBatch
from sfdist.envs.factory import EnvFactory
from sfdist.envs.rollouts import Player, Rollouts, episodes_of
from sfdist.methods.choice import method_class
from sfdist.storage.disk import DiskStore
from sfdist.tracking.console import heartbeat, say
from sfdist.training.exploring import explore
from sfdist.training.hosting import host

_WITH_NO_RUN = "env.", "seed=", "collectors.explore=", "collectors.envs=", "collectors.epsilon="
_FOR_AN_AGENT = "env.", "seed=", "tasks.", "gpi.candidates=", "collectors.envs="
_LEAST_EPISODES = 10  # for each copy of a batch
_ROUNDS = 64  # of steps, in a rollout


class RandomPlayer:
    def __init__(self, spec: EnvSpec, rng: np.random.Generator, signals: HeldSignals) -> None:
        self._actions, self._rng, self._signals = spec.actions, rng, signals

    def begin(self, envs: np.ndarray) -> None:
        pass

    def act(self, obs: np.ndarray) -> np.ndarray:
        return self._actions.random_legal(self._rng, len(obs), masks_of(obs))

    def observe(self, envs: np.ndarray, rows: Transitions, age: np.ndarray) -> None:
        if self._signals.is_asked:
            self._signals.leave()


class AgentPlayer(RandomPlayer):
    """Plays a task of its own in each episode."""

    def __init__(
        self,
        model: Model,
        config: Config,
        epsilon: float,
        count: int,
        rng: np.random.Generator,
        signals: HeldSignals,
    ) -> None:
        super().__init__(model.spec.env, rng, signals)
        self._model, self._epsilon, self._candidates = model, epsilon, config.gpi.candidates
        self._tasks = method_class(model.spec.method).played_tasks(config, model)
        self._w, self._carry = torch.zeros(count, model.features.dim), model.blank(count)

    def begin(self, envs: np.ndarray) -> None:
        tasks = torch.tensor(unit(self._tasks.sample(self._rng, len(envs))))
        self._w[envs] = self._model.features.directions(tasks).detach()
        for part in self._carry.values():
            part[envs] = 0

    def act(self, obs: np.ndarray) -> np.ndarray:
        model, leaves, mask = self._model, to_tensors(obs), mask_tensor(obs)
        choice, carry = model.step(leaves, self._w, self._carry, self._candidates, mask)
        actions = choice.action.numpy()
        if (is_random := self._rng.random(len(obs)) < self._epsilon).any():
            actions[is_random] = super().act(obs[is_random])
        self._next_carry = model.psi.memory.with_action(carry, torch.from_numpy(actions))
        return actions

    def observe(self, envs: np.ndarray, rows: Transitions, age: np.ndarray) -> None:
        super().observe(envs, rows, age)
        for name, part in self._next_carry.items():
            self._carry[name][envs] = part[envs]


def collect(source: str | None, overrides: Sequence[str]) -> None:
    """`source` is a run's folder, or for random play a preset, a YAML file or nothing."""
    own = [each for each in overrides if each.partition("=")[0] in CollectConfig.model_fields]
    asked, settings = load(CollectConfig, None, own), [s for s in overrides if s not in own]
    if asked.out is None or asked.steps is None:
        raise InputError("out and steps: both are needed, as in out=data/mine steps=100_000")
    out = asked.out.expanduser().absolute()
    if out.is_file() or (out / "data").exists() or (out / METADATA).exists() or data_files_in(out):
        raise InputError(f"out: {out} is a file or holds data already; choose another folder")
    if out.suffix in (".npz", ".hdf5", ".h5"):
        raise InputError(f"out: a Minari data set is a folder, so leave out {out.suffix}")
    run_dir = source and location(source).expanduser()
    is_run = bool(run_dir and run_dir.is_dir() and (run_dir / CONFIG).exists())
    config = load_config(run_dir / CONFIG if run_dir and is_run else source, *settings)
    _require_known(settings, asked, is_run)
    factory, rng = EnvFactory(config.env, takes_scalar=True), stream(config.seed, "collect")
    with watchdog(config.timeout_s), repeatable_torch(config.seed, threads=1), heartbeat():
        spec, model = factory.first_step()[0], None
        if run_dir and is_run:
            agent, snapshot = read_agent(run_dir, asked.step)
            factory, spec, _ = host(run_dir, factory, agent)
            model = snapshot.to_model(
                replace(agent, env=replace(spec, num_cumulants=agent.env.num_cumulants))
            )
            if not model.features.has_tasks and any(s.startswith("tasks.") for s in settings):
                raise InputError("tasks: this agent knows no reward, so it plays a random w")
        # Each copy leaves an episode unfinished, and more single ones would be no faster.
        copies = min(config.collectors.envs, asked.steps // (_LEAST_EPISODES * factory.time_limit))
        copies = max(copies, 1) if factory.is_batched else 1
        with (
            GlobalRandomness(draw_seed(rng)).active(),
            HeldSignals(lambda: None) as signals,
        ):
            policy, player = "uniformly random actions", RandomPlayer(spec, rng, signals)
            if model:
                policy = f"the sfdist agent of {source}"
                player = AgentPlayer(model, config, asked.epsilon, copies, rng, signals)
            make = partial(factory.make_batch, spec, copies)
            rollouts = _rollouts(make, player, asked.steps, rng)
            if config.collectors.explore == "rnd" and not is_run:
                policy, rollouts = "an RND explorer", explore(config, factory, spec, asked.steps)
            with _draft(out) as folder, closing(rollouts):
                metadata = {"dataset_id": _id(out), "algorithm_name": policy}
                episodes = _unless_stopped(episodes_of(rollouts), signals)
                count = write_minari(folder, spec, episodes, **metadata)
    say(f"Wrote {count:,} episodes of {asked.steps:,} steps in all, as a Minari data set.")
    say(f"To train on it, set data.path={out}")


def _require_known(settings: Sequence[str], asked: CollectConfig, is_run: bool) -> None:
    for setting in settings:
        if not setting.startswith(_FOR_AN_AGENT if is_run else _WITH_NO_RUN):
            raise InputError(
                f"{setting.partition('=')[0]}: has no effect here; collect takes out, steps, seed, "
                "collectors.envs and env.*. With a run it also takes step, epsilon, tasks.* and "
                "gpi.candidates, and with none collectors.explore and collectors.epsilon"
            )
    if not is_run and (asked.epsilon or asked.step is not None):
        raise InputError("epsilon and step: are for a run's agent, but no run's folder is given")


def _rollouts(
    make: Callable[[], EnvBatch], player: Player, steps: int, rng: np.random.Generator
) -> Generator[Rollout, None, None]:
    with closing(make()) as envs:
        rollouts, most = Rollouts(envs, player, rng), _ROUNDS * len(envs)
        for start in range(0, steps, most):
            yield rollouts.take(min(most, steps - start))[0]


def _unless_stopped(episodes: Iterator[Transitions], signals: HeldSignals) -> Iterator[Transitions]:
    for episode in episodes:
        if signals.is_asked:
            signals.leave()
        yield episode


def _id(out: Path) -> str:
    name = re.sub(r"[^\w-]+", "-", out.name)
    return name if re.search(r"-v\d+$", name) else f"{name}-v0"


@contextmanager
def _draft(out: Path) -> Iterator[Path]:
    """Whole or not at all, as half of a data set would be read without a word."""
    try:
        out.mkdir(parents=True, exist_ok=True)
        with _alone_in(out), DiskStore(out).hidden_until("data") as folder:
            yield folder
    except BlockingIOError:
        raise InputError(f"out: another process is collecting into {out}") from None
    except OSError as error:
        raise SfdistError(f"out: {out} could not be written: {error.strerror}") from None


@contextmanager
def _alone_in(folder: Path) -> Iterator[None]:
    """So any draft in it is that of a process that was killed."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)

"""The one loop that trains every method.

A block is the updates of one call. It is cut into rounds, each of which draws one batch for a few
updates. A round has fixed shapes and reads nothing back, so a GPU replays it as one graph.
"""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from sfdist.agent.model import Model, evaluating
from sfdist.agent.saved import Snapshot
from sfdist.base.errors import InputError, SfdistError, user_code_failed
from sfdist.base.seeding import draw_seed, seeded_globals, stream
from sfdist.base.state import State
from sfdist.data.batch import Batch
from sfdist.data.feed import Sampler
from sfdist.data.tensors import as_arrays, as_tensors
from sfdist.learning import metrics
from sfdist.learning.averaging import agent_weights
from sfdist.learning.capture import Captured, Eager, Outcome, Tensors, say_eager, undeclared_code
from sfdist.learning.graphs import Recorder
from sfdist.learning.hardware import (
    compile_layers,
    keep_freed_memory,
    precision_for,
    without_denormals,
)
from sfdist.learning.method import Method
from sfdist.learning.recent import RecentSteps
from sfdist.learning.replicas import Replicas, Share
from sfdist.learning.steps import Follower, OptimisedStep, Turn
from sfdist.nets.encoders import Encoder
from sfdist.nets.precision import hidden_precision
from sfdist.nets.standardiser import observing

Round = tuple[tuple[Turn, ...], ...]  # the steps of each update


class Learner:
    def __init__(
        self, methods: dict[str, Method], sampler: Sampler, device: str, replicas: Replicas
    ) -> None:
        """The methods share a model, and take each update in this order. The last is the run's."""
        self.methods, self._sampler, self._replicas = methods, sampler, replicas
        self.method = list(methods.values())[-1]
        self.model: Model = self.method.model.train()
        self._config, self._device = self.method.config, torch.device(device)
        self._modules = [each.to(device) for each in (self.model, *methods.values())]
        parts = (part for each in self._modules for part in each.modules())
        self._encoders = [each for each in parts if isinstance(each, Encoder)]
        self.steps = [OptimisedStep(step, each) for each in methods.values() for step in each.steps]
        names = [step.name for step in self.steps]
        if not self.method.steps or len(set(names)) < len(names):
            raise InputError(f"method.kind: needs steps with names of their own, but has {names}")
        self._followers = [
            Follower(slow, each) for each in methods.values() for slow in each.slow_copies
        ]
        # What a GRU gives psi changes with each update, and its windows must stay whole.
        is_recurrent = self._config.network.memory == "gru"
        self._round_updates = 1 if is_recurrent else self.method.updates_per_batch
        self._rates = torch.zeros(self._round_updates, len(self.steps), device=device)
        self._precision = precision_for(self._config, self._device)
        if self._config.learner.compile:
            compile_layers(self._modules)
        keep_freed_memory()
        self._agent = agent_weights(self.model, self.method.schedule)
        self.runner, self.updates = Eager(), 0
        self.recent = RecentSteps(self.model.spec.env, self._config.evaluation.labelled_steps)

    def capture_with(self, recorder: Recorder) -> None:
        """A graph would freeze a user's Python in silence, so that must ask for it."""
        modules = [*self.model.children(), *self.methods.values()]
        if undeclared := next(undeclared_code(modules), None):
            say_eager(f"{undeclared} does not set may_be_captured = True")
        else:
            self.runner = Captured(recorder, self._tensors, self._replicas)

    def train(self, count: int) -> dict[str, float]:
        """Makes so many updates, and returns the mean of their metrics.

        It samples that many batches and one more. Random numbers follow from the update's number.
        """
        updates = range(self.updates, self.updates + count)
        rng = stream(self._config.seed, "learner", self.updates + 1)
        with self._training(draw_seed(rng)):
            with torch.no_grad():
                self._observe(updates)
                for method in self.methods.values():
                    method.z_tasks.renew(rng)
                    method.before_block(updates)
            self.runner.check()
            starts = updates[:: self._round_updates]
            outcomes = [
                self._run_round(range(start, stop), int(rng.integers(2**63)))
                for start, stop in itertools.pairwise([*starts, updates.stop])
            ]
            share = self._replicas.share(outcomes[0].batch, min(count, self._round_updates))
            self._replicas.align(self._modules, share)
            with torch.no_grad():
                found = self._conclude(updates, starts, outcomes)
        self._agent.follow(count)
        self.updates = updates.stop
        return found

    def snapshot(self, env_steps: int) -> Snapshot:
        return Snapshot(self._agent.weights(), env_steps)

    def state_dict(self) -> State:
        """All but the model's weights, which are saved as the agent."""
        return {
            "updates": self.updates,
            "latest": self._agent.state_dict(),
            "methods": {name: as_arrays(each.state_dict()) for name, each in self.methods.items()},
            "steps": {step.name: step.state_dict() for step in self.steps},
        }

    def load_state_dict(self, state: State) -> None:
        self.updates = state["updates"]
        try:
            self._agent.load_state_dict(state.get("latest", {}))
            for name, method in self.methods.items():
                method.load_state_dict(as_tensors(state["methods"][name]))
            for step in self.steps:
                step.load_state_dict(state["steps"][step.name], self.updates)
        except (KeyError, RuntimeError, TypeError) as error:
            raise InputError(f"method.kind: the code has changed since the run: {error}") from None

    def take_over(self, state: State) -> None:
        """Whatever fits of another run's methods. The targets begin as their networks are."""
        for name, method in self.methods.items():
            own, theirs = method.state_dict(), as_tensors(state["methods"].get(name, {}))
            fitting = {k: v for k, v in theirs.items() if k in own and own[k].shape == v.shape}
            method.load_state_dict(fitting, strict=False)
            for slow in method.slow_copies:
                slow.target.load_state_dict(slow.online.state_dict())

    @contextlib.contextmanager
    def _training(self, seed: int) -> Iterator[None]:
        try:
            with seeded_globals(seed), without_denormals(), hidden_precision(self._precision):
                self._seed(seed)
                yield
        except SfdistError:
            raise
        except Exception as error:
            raise user_code_failed(f"The method {self.model.spec.method}", error) from None

    def _seed(self, seed: int) -> None:
        is_gpu = self._device.type == "cuda"
        (torch.cuda.manual_seed if is_gpu else torch.default_generator.manual_seed)(seed)

    def _observe(self, updates: range) -> None:
        """Encoders follow the moments of the observations for as long as their networks learn."""
        self._sampler.advance(rows := self._config.learner.batch_size)
        batch = self._sampler.sample(rows)
        learning = [step for step in self.steps if any(map(step.is_learning, updates))]
        encoders = [e for step in learning for e in step.encoders if e.training]
        for encoder in {each.origin: each for each in reversed(encoders)}.values():
            with observing(encoder), hidden_precision(torch.float32):
                encoder(self.model.inputs_of(encoder, batch))
            for copy in self._encoders:  # such as a target network that a user moves by hand
                if copy.origin == encoder.origin and copy is not encoder:
                    copy.take_moments(encoder)

    def _run_round(self, updates: range, seed: int) -> Outcome:
        due = tuple(
            tuple(step.turn(update) for step in self.steps if step.is_due(update))
            for update in updates
        )
        rates = [[step.rate.at(update) for step in self.steps] for update in updates]
        self._rates[: len(updates)].copy_(torch.tensor(rates), non_blocking=True)
        self._sampler.advance(len(updates) * self._config.learner.batch_size)
        outcome = self.runner.run(due, partial(self._round, due), partial(self._seed, seed))
        for step in self.steps:
            step.optimiser.maintain(sum(map(step.is_due, updates)))
        return outcome

    def _round(self, due: Round) -> Outcome:
        """All that a graph holds."""
        with torch.no_grad():
            for follower in self._followers:
                follower.copy_statistics()
            batch = self._with_phi(self._sampler.sample(len(due) * self._config.learner.batch_size))
            methods = dict.fromkeys(each.step.method for update in due for each in update)
            prepared = {method: self._prepared(method, batch, len(due)) for method in methods}
        values, labels = list[Tensor](), list[metrics.Label]()
        for place, update in enumerate(due):
            # Steps with the same loss take their gradients from one pass.
            for _, same in itertools.groupby(update, key=lambda each: each.loss):
                step = (group := list(same))[0].step
                rows, share = prepared[step.method]
                rows = rows if len(due) == 1 else rows.shuffled(slice(place, None, len(due)))
                for name, value in self._descend(group, rows, share, self._rates[place]):
                    values.append(share.weighted(value.detach().float()))
                    labels.append((place, step.name, name))
        with torch.no_grad():
            for follower in self._followers:
                follower.follow(len(due))
        return Outcome(batch, torch.stack(values) if values else batch.weight[:0], labels)

    def _with_phi(self, batch: Batch) -> Batch:
        if not self.model.spec.features.is_learned:
            return batch
        with evaluating(self.model.features):
            return replace(batch, phi=self.model.features(batch))

    def _prepared(self, method: Method, batch: Batch, updates: int) -> tuple[Batch, Share]:
        whole = _returned("prepare", method.prepare(batch))
        share = Share() if method.compares_rows else self._replicas.share(whole, updates)
        return _returned("targets", method.targets(share.of(whole))), share

    def _descend(
        self, group: Sequence[Turn], batch: Batch, share: Share, rates: Tensor
    ) -> list[tuple[str | None, Tensor]]:
        """Takes one step of each optimiser. Returns the loss and the metrics, with their names."""
        name, is_main = group[0].step.name, group[0].step.method is self.method
        loss, logged = metrics.checked_loss(name, group[0].loss(batch))
        if weights := [weight for each in group for weight in each.step.weights]:
            if loss.requires_grad:
                loss.backward(inputs=weights)
            elif is_main:
                raise InputError(f"method.kind: the loss of the step {name} has no gradient")
            share.average(weights)
            for step, _, observes in group:
                step.optimiser.step(rates[self.steps.index(step)], observes)
            for weight in weights:
                weight.grad = None
        return [(None, loss), *logged.items()]

    def _conclude(self, updates: range, starts: range, outcomes: list[Outcome]) -> dict[str, float]:
        self.recent.add(batch := Batch.concatenate([each.batch for each in outcomes]))
        labels = [
            (start + place, step, name)
            for start, each in zip(starts, outcomes, strict=True)
            for place, step, name in each.labels
        ]
        values = self._replicas.mean(torch.cat([each.values for each in outcomes]))
        found = metrics.of_block(updates, labels, values.tolist(), batch, self._config)
        first = next(step for step in self.steps if step.method is self.method)
        if first.is_learning(updates[-1]):
            found["learner/learning_rate"] = first.rate.at(updates.stop)
        with hidden_precision(torch.float32):
            for method in self.methods.values():
                found |= metrics.named(method.after_block(batch) or {})
        return found

    def _tensors(self) -> Tensors:
        moments = (step.optimiser.state.values() for step in self.steps)
        return Tensors(
            [each for module in self._modules for each in module.parameters()],
            [each for module in self._modules for each in module.buffers()],
            [each for states in moments for state in states for each in state.values()],
        )


def _returned(hook: str, batch: object) -> Batch:
    if not isinstance(batch, Batch):
        raise InputError(f"method.kind: {hook} must return the batch, not {type(batch).__name__}")
    return batch

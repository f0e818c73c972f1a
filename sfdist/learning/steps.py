"""A method's `Step`s and target networks, as the learner holds them."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from sfdist.base.errors import InputError
from sfdist.base.state import State
from sfdist.learning.method import LossFunction, Method, SlowCopy, Step
from sfdist.learning.optimisers import OBSERVE_EVERY, OPTIMISERS
from sfdist.nets.encoders import Encoder


class Turn(NamedTuple):
    """What a step does in one update."""

    step: "OptimisedStep"
    loss: LossFunction
    observes: bool  # for its optimiser


class OptimisedStep:
    """A step with its optimiser and its learning rate."""

    def __init__(self, step: Step, method: Method) -> None:
        self.step, self.method, self.name = step, method, step.name
        kind = step.optimiser or method.config.learner.optimiser
        self._losses = [step.loss] if callable(step.loss) else step.loss
        if step.every < 1 or kind not in OPTIMISERS:
            raise self._refusal("needs an `every` of at least 1, and soap or adam as its optimiser")
        named = self._named_weights()
        self.weights = list(named.values())
        self.optimiser = OPTIMISERS[kind if named else "adam"](named, step.weight_decay)
        self._start, self._stop = self._span()
        end = method.schedule.total_updates if self._stop is None else self._stop
        self.rate = step.schedule(step.rate, self._start, end)
        modules = [each for each in step.weights if isinstance(each, nn.Module)]
        self.encoders = [e for each in modules for e in each.modules() if isinstance(e, Encoder)]
        for holder in method.model, method:
            self.encoders += _encoders_of(holder, set(self.weights))

    def is_learning(self, update: int) -> bool:
        return self._start <= update and (self._stop is None or update < self._stop)

    def is_due(self, update: int) -> bool:
        return self.is_learning(update) and update % self.step.every == 0

    def turn(self, update: int) -> Turn:
        every = self.step.every
        loss = self._losses[update // every % len(self._losses)]
        return Turn(self, loss, self.optimiser.has_statistics and update % OBSERVE_EVERY < every)

    def state_dict(self) -> State:
        return {"rate": vars(self.rate), "optimiser": self.optimiser.state_dict()}

    def load_state_dict(self, state: State, updates: int) -> None:
        self.rate = self.rate.continuing(self.step.schedule(**state["rate"]), updates)
        self.optimiser.load_state_dict(state["optimiser"])

    def _span(self) -> tuple[int, int | None]:
        """A method's own features learn until their freeze, and all else after their warm-up."""
        step, schedule = self.step, self.method.schedule
        start, stop = schedule.warmup_updates, None
        own = set(self.method.model.features.parameters() if self.method.trains_features else ())
        if not own.isdisjoint(self.weights):
            start, stop = 0, schedule.freeze_updates
            if stop < schedule.total_updates and not own.issuperset(self.weights):
                raise self._refusal(
                    "would stop with the features, so give them a step of their own"
                )
        return start if step.start is None else step.start, stop if step.stop is None else step.stop

    def _named_weights(self) -> dict[str, Tensor]:
        names = {id(weight): f"method.{name}" for name, weight in self.method.named_parameters()}
        names |= {id(weight): name for name, weight in self.method.model.named_parameters()}
        if not isinstance(self.step.weights, list | tuple):
            raise self._refusal("needs a list as its weights, such as [model.psi]")
        parts = (p.parameters() if isinstance(p, nn.Module) else [p] for p in self.step.weights)
        weights = [each for part in parts for each in part if each.requires_grad and each.numel()]
        if any(id(each) not in names for each in weights):
            raise self._refusal(
                "has weights that would not be saved. Make them attributes of the method"
            )
        return {names[id(each)]: each for each in weights}

    def _refusal(self, text: str) -> InputError:
        return InputError(f"method.kind: the step {self.name} {text}")


def _encoders_of(module: nn.Module, weights: set[Tensor], learns: bool = False) -> list[Encoder]:
    """Those that learn with these weights. One that has none goes with the network around it."""
    if own := set(module.parameters()):
        learns = not own.isdisjoint(weights)
    inner = [each for child in module.children() for each in _encoders_of(child, weights, learns)]
    return [module, *inner] if learns and isinstance(module, Encoder) else inner


class Follower:
    """Moves a target network."""

    def __init__(self, slow: SlowCopy, method: Method) -> None:
        if slow.target not in method.modules():
            raise InputError("method.kind: a slow_copy is saved only as an attribute of the method")
        self._rate = slow.rate
        self._targets, self._weights = (
            list[Tensor](each.parameters()) for each in (slow.target, slow.online)
        )
        self._slow, self._saved = slow, slow.online.state_dict().keys()

    def copy_statistics(self) -> None:
        """Lagging ones would show the target other inputs."""
        target, online = self._slow.target, self._slow.online
        for (name, theirs), ours in zip(online.named_buffers(), target.buffers(), strict=True):
            if name in self._saved:  # the others are constants
                ours.copy_(theirs)

    def follow(self, updates: int) -> None:
        if self._weights:
            torch._foreach_lerp_(self._targets, self._weights, 1 - (1 - self._rate) ** updates)

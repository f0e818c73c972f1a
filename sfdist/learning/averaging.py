"""The weights that a learner gives out as its agent."""

import torch

from sfdist.agent.model import Model
from sfdist.base.state import State
from sfdist.data.tensors import as_arrays, as_tensors
from sfdist.data.transitions import Weights
from sfdist.learning.schedules import Schedule

_SHARE_OF_RUN, _MOST_UPDATES = 0.5, 200  # over which the mean is taken


class LatestWeights:
    def __init__(self, model: Model) -> None:
        self._model = model

    def follow(self, updates: int) -> None:
        """After so many more."""

    def weights(self) -> Weights:
        return self._model.weights()

    def state_dict(self) -> State:
        return {}

    def load_state_dict(self, state: State) -> None:
        """The model has just been given the saved agent's weights."""


class MeanWeights(LatestWeights):
    """A running mean (Polyak and Juditsky 1992), for an agent that has already learned.

    Its rates had fallen to almost nothing. Their noise would now undo more than a short run gains.
    """

    def __init__(self, model: Model, schedule: Schedule) -> None:
        super().__init__(model)
        self._span = min(max(_SHARE_OF_RUN * schedule.total_updates, 1), _MOST_UPDATES)
        learned = {k: v for k, v in model.named_parameters() if v.requires_grad}
        self._latest = learned | {"psi.scale": model.psi.scale}  # the last layer is in its units
        self._means = {name: each.detach().clone() for name, each in self._latest.items()}

    @torch.no_grad()
    def follow(self, updates: int) -> None:
        for name, mean in self._means.items():
            mean.lerp_(self._latest[name], 1 - (1 - 1 / self._span) ** updates)

    def weights(self) -> Weights:
        return super().weights() | as_arrays(self._means)

    def state_dict(self) -> State:
        return as_arrays({name: each.detach() for name, each in self._latest.items()})

    @torch.no_grad()
    def load_state_dict(self, state: State) -> None:
        for name, saved in as_tensors(state).items():
            self._means[name].copy_(self._latest[name])
            self._latest[name].copy_(saved)


def agent_weights(model: Model, schedule: Schedule) -> LatestWeights:
    return MeanWeights(model, schedule) if schedule.is_inherited else LatestWeights(model)

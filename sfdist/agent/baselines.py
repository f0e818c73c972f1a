"""How each `baseline` departs from the default agent, and the networks that only they use."""

from dataclasses import dataclass

from torch import Tensor, nn

from sfdist.agent.encoders import build_encoder
from sfdist.agent.networks import DuelingHead, hidden_layers
from sfdist.config.schema import Baseline, NetworkConfig
from sfdist.data.transitions import EnvSpec


@dataclass(frozen=True)
class Method:
    is_printed: bool = False  # Gaussian z, the plain vector loss and plain epsilon-greedy
    is_scalar: bool = False  # learns q(s, a, z) in place of psi
    is_per_task: bool = False  # has a psi for each training task, and none between them
    uses_gpi: bool = True
    chooses_at_start: bool = False  # follows one candidate for a whole test episode
    trains_on_tests: bool = False


METHODS: dict[Baseline, Method] = {
    "none": Method(),
    "printed": Method(is_printed=True),
    "uvfa": Method(is_scalar=True, uses_gpi=False),
    "per_task": Method(is_per_task=True),
    "best_at_start": Method(is_per_task=True, chooses_at_start=True),
    "test_task": Method(is_per_task=True, uses_gpi=False, trains_on_tests=True),
}


class PerTaskNetwork(DuelingHead):
    """A shared trunk and a head for each task. Any `z` stands for its nearest task."""

    tasks: Tensor

    def __init__(self, spec: EnvSpec, tasks: Tensor, config: NetworkConfig) -> None:
        super().__init__(config.hidden[-1], spec.num_actions, tasks.shape[1], heads=len(tasks))
        self.encoder = build_encoder(spec.observations, config)
        self.trunk = nn.Sequential(*hidden_layers(config.hidden))
        self.register_buffer("tasks", tasks, persistent=False)

    def forward(self, obs: list[Tensor], z: Tensor) -> Tensor:
        """obs: leaves [batch, ...], unit z: [batch, n, d] -> psi: [batch, n, actions, d]"""
        every = self.read_out(self.trunk(self.encoder(obs)))
        return every.take_along_dim(nearest(z, self.tasks)[..., None, None], dim=1)


def nearest(z: Tensor, tasks: Tensor) -> Tensor:
    """z: [..., d], tasks: [n, d] -> indices [...]"""
    return (z[..., None, :] - tasks).square().sum(-1).argmin(-1)

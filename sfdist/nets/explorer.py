"""The policy with which collectors seek novelty. It sees no task and has no memory."""

from torch import Tensor, nn

from sfdist.config.schema import NetworkConfig
from sfdist.data.tensors import Observations
from sfdist.data.transitions import EnvSpec
from sfdist.nets.actor_critic import Perceptron, state_encoder

HIDDEN = [128, 128]


class Explorer(nn.Module):
    """Gives a value for each discrete choice, or a continuous action before its tanh."""

    def __init__(self, env: EnvSpec, config: NetworkConfig) -> None:
        super().__init__()
        self.config = config.model_copy(update={"hidden": HIDDEN, "memory": "none"})
        self.encoder, self.width = state_encoder(env, self.config)
        self.head = Perceptron(self.width, HIDDEN, env.actions.size)

    def forward(self, obs: Observations) -> Tensor:
        return self.head(self.encoder(obs))

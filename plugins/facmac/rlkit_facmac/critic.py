"""The team's action value, factored into one utility for each agent."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn
from torch.nn.functional import elu


def _two_layers(fan_in: int, width: int, fan_out: int) -> nn.Module:
    return nn.Sequential(nn.Linear(fan_in, width), nn.ReLU(), nn.Linear(width, fan_out))


class Mixer(nn.Module):
    """One hidden layer over the utilities, with weights made from the state (arXiv:1803.11485).

    With `monotonic` the weights are not negative, so no agent's gain is the team's loss.
    """

    def __init__(self, agents: int, state_size: int, width: int, monotonic: bool) -> None:
        super().__init__()
        self._monotonic = monotonic
        self.hidden_weights = _two_layers(state_size, width, agents * width)
        self.hidden_bias = nn.Linear(state_size, width)
        self.output_weights = _two_layers(state_size, width, width)
        self.output_bias = _two_layers(state_size, width, 1)

    def forward(self, utilities: Tensor, state: Tensor) -> Tensor:
        """[steps, agents] and [steps, state_size] to [steps]."""
        first = self.hidden_weights(state).unflatten(1, (utilities.shape[1], -1))
        second = self.output_weights(state)
        if self._monotonic:
            first, second = first.abs(), second.abs()
        hidden = elu((utilities[:, :, None] * first).sum(1) + self.hidden_bias(state))
        return (hidden * second).sum(1) + self.output_bias(state).squeeze(1)


class FactoredCritic(nn.Module):
    """Each agent's utility, and a mixing network that turns them into the team's value."""

    def __init__(self, utility: nn.Module, mixer: Mixer, agents: int) -> None:
        super().__init__()
        self.utility, self.mixer, self._agents = utility, mixer, agents

    def forward(self, inputs: Mapping[str, Any], actions: Tensor) -> Tensor:
        """From a row for each agent at each step, to one value for each step."""
        utilities = self.utility(inputs, actions).view(-1, self._agents)
        return self.mixer(utilities, inputs["global_state"][:: self._agents])

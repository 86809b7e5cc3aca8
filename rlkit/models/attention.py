"""A gated Transformer-XL (Parisotto et al., arXiv:1910.06764) over a sliding window."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from rlkit.config.schema import ModelConfig
from rlkit.models.memory import Memory


class Attention(Memory):
    """Attends to the latest M steps.

    Each step stores the input of every unit, and `state` [B, M, state_width] is what the M steps
    before the first one stored. Step i attends to step j exactly when 0 <= i - j <= min(M, age[i]),
    and positions depend only on i - j. So a step's output is the same wherever its chunk starts,
    and acting is the case L = 1.
    """

    def __init__(self, features: int, config: ModelConfig) -> None:
        super().__init__()
        self.width, self._window = config.attention_dim, config.attention_memory_training
        self.state_shift = range(-self._window, 0)
        self.state_width = self.width * config.attention_num_transformer_units
        self.input = nn.Linear(features, self.width)
        self.units = nn.ModuleList(
            _Unit(config) for _ in range(config.attention_num_transformer_units)
        )

    def extra_repr(self) -> str:
        return f"{len(self.units)} x {self.width}"

    def forward(self, features: Tensor, age: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        steps = torch.arange(-self._window, len(features), device=features.device)
        distance = steps[self._window :, None] - steps  # [L, M + L]
        visible = (distance >= 0) & (distance <= age.T.clamp(max=self._window)[..., None])
        distance, hidden = distance.clamp(0, self._window), ~visible[:, None]
        x, stored = self.input(features).transpose(0, 1), []
        for unit, trail in zip(self.units, state.split(self.width, -1), strict=True):
            stored.append(x.detach())
            x = unit(x, trail, distance, hidden)
        return x.transpose(0, 1), torch.cat(stored, -1).transpose(0, 1)


class _Unit(nn.Module):
    sinusoids: Tensor

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        width, hidden = config.attention_dim, config.attention_position_wise_mlp_dim
        self._heads = heads, head_width = config.attention_num_heads, config.attention_head_dim
        inner = heads * head_width
        self.norm = nn.LayerNorm(width)
        self.query = nn.Linear(width, inner, bias=False)
        self.key_value = nn.Linear(width, 2 * inner, bias=False)
        self.position = nn.Linear(width, inner, bias=False)
        self.content_bias = nn.Parameter(torch.zeros(heads, 1, head_width))
        self.position_bias = nn.Parameter(torch.zeros(heads, 1, head_width))
        self.output = nn.Linear(inner, width, bias=False)
        self.attention_gate = _Gate(width, config.attention_init_gru_gate_bias)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, hidden), nn.ReLU(), nn.Linear(hidden, width)
        )
        self.mlp_gate = _Gate(width, config.attention_init_gru_gate_bias)
        distances = torch.arange(config.attention_memory_training + 1)
        angles = distances[:, None] * 10_000 ** (-torch.arange(0, width, 2) / width)
        sinusoids = torch.cat([angles.sin(), angles.cos()], 1)[:, :width]
        self.register_buffer("sinusoids", sinusoids, persistent=False)

    def forward(self, x: Tensor, trail: Tensor, distance: Tensor, hidden: Tensor) -> Tensor:
        """`x` [B, L, width] attends to `trail` [B, M, width] and to itself."""
        context = self.norm(torch.cat([trail, x], 1))
        query = self._by_head(self.query(context[:, trail.shape[1] :]))
        key, value = map(self._by_head, self.key_value(context).chunk(2, -1))
        by_distance = (query + self.position_bias) @ self._by_head(self.position(self.sinusoids)).mT
        bias = by_distance.gather(-1, distance.expand(*query.shape[:2], *distance.shape))
        bias = (bias / math.sqrt(self._heads[1])).masked_fill(hidden, -math.inf)
        attended = scaled_dot_product_attention(query + self.content_bias, key, value, bias)
        attended = self.output(attended.transpose(1, 2).flatten(2))
        x = self.attention_gate(x, attended.relu())
        return self.mlp_gate(x, self.mlp(x).relu())

    def _by_head(self, x: Tensor) -> Tensor:
        """[..., steps, heads * width] as [..., heads, steps, width]."""
        return x.unflatten(-1, self._heads).transpose(-3, -2)


class _Gate(nn.Module):
    """A GRU cell in place of a residual sum. Its bias starts it close to passing `x` through."""

    def __init__(self, width: int, bias: float) -> None:
        super().__init__()
        self.from_y = nn.Linear(width, 3 * width, bias=False)
        self.from_x = nn.Linear(width, 2 * width, bias=False)
        self.from_reset_x = nn.Linear(width, width, bias=False)
        self.bias = nn.Parameter(torch.full((width,), bias))

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        reset_y, update_y, candidate_y = self.from_y(y).chunk(3, -1)
        reset_x, update_x = self.from_x(x).chunk(2, -1)
        candidate = (candidate_y + self.from_reset_x((reset_y + reset_x).sigmoid() * x)).tanh()
        return torch.lerp(x, candidate, (update_y + update_x - self.bias).sigmoid())

"""The memory of `model=memory`: gated running sums, beside attention over a long window."""

import math

import torch
from torch import Tensor, nn

from rlkit.config.schema import STEPS, ModelConfig
from rlkit.models.layers import orthogonal
from rlkit.models.memory import Memory

WINDOW = 256
WIDTH, SUMS, WAVES, NOTE, HEADS = 128, 32, 64, 16, 2
BLOCK = 32
"""The most steps of a chunk that share one range of notes."""
_HOLDERS = 8
"""How many of the sums start out closed to all but an episode's first step."""
_BIAS_GAIN = 10
"""One step among hundreds stands out at a bias of about 6, and Adam moves a weight by its learning
rate at most."""


class Hybrid(Memory):
    """Sums count and hold for a whole episode, and attention recalls any of the latest steps.

    Neither has a loop over the steps of a chunk. A step's state is its sums and its note.
    """

    def __init__(self, features: int, config: ModelConfig, window: int = WINDOW) -> None:
        super().__init__()
        window = STEPS.check("model.memory_config.window", window)
        self.width, self.state_width, self.state_shift = WIDTH, SUMS + NOTE, range(-window, 0)
        self.sums, self.lookback = _Sums(features), _Lookback(features, window)
        self.output = orthogonal(nn.Linear(features + SUMS + WAVES + HEADS * NOTE, WIDTH), gain=1)
        self.norm = nn.LayerNorm(WIDTH)
        # If the layers above start out misreading a note, a head learns to shun the very step that
        # matters, and never looks again. So the two heads start out being read with opposite signs.
        with torch.no_grad():
            self.output.weight[:, -NOTE:] = -self.output.weight[:, -2 * NOTE : -NOTE]

    def extra_repr(self) -> str:
        return f"{WIDTH} over {self.lookback.window} steps"

    def forward(self, features: Tensor, age: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        counted, sums = self.sums(features, age, state[:, -1, :SUMS])
        recalled, notes = self.lookback(features, age, state[..., SUMS:])
        output = self.norm(self.output(torch.cat([features, counted, recalled], -1))).relu()
        return output, torch.cat([sums, notes], -1).detach()


class _Sums(nn.Module):
    """s[t] = keep(x[t]) s[t - 1] + write(x[t]) term(x[t]), from s = term(x) at an episode's start.

    They are read through a gate, and also as sines, which tell 24 from 25 as well as 1 from 2.
    """

    limits: Tensor
    frequencies: Tensor

    def __init__(self, features: int) -> None:
        super().__init__()
        self.keep, self.write = nn.Linear(features, SUMS), nn.Linear(features, SUMS)
        self.term, self.read = (orthogonal(nn.Linear(features, SUMS), gain=1) for _ in range(2))
        self.phase = nn.Linear(SUMS, WAVES)
        # The others start out lasting from 2 steps to 160,000.
        keep = torch.cat([torch.full((_HOLDERS,), 9.0), torch.linspace(0, 12, SUMS - _HOLDERS)])
        is_holder = torch.arange(SUMS) < _HOLDERS
        with torch.no_grad():
            self.keep.bias.copy_(keep)
            self.write.bias.copy_(torch.where(is_holder, -7.0, 3.0))
            self.term.bias.normal_(0, 0.5)  # standardised inputs sum to 0, and these count steps
            self.read.bias.fill_(1)
        limits = 2 * (1 + keep.exp()).clamp(max=64).masked_fill(is_holder, 2)
        self.register_buffer("limits", limits)
        self.register_buffer("frequencies", torch.logspace(-1, 4, WAVES, base=2))

    def forward(self, x: Tensor, age: Tensor, before: Tensor) -> tuple[Tensor, Tensor]:
        is_first = (age == 0)[..., None]
        keep = self.keep(x).sigmoid().masked_fill(is_first, 0)
        write = self.write(x).sigmoid().masked_fill(is_first, 1)
        sums = _scan(keep, write * self.term(x), before)
        seen = 4 * (sums / self.limits).tanh() * self.read(x)  # bounded, however long the episode
        return torch.cat([seen, (self.phase(seen) * self.frequencies).sin()], -1), sums


def _scan(keep: Tensor, added: Tensor, before: Tensor) -> Tensor:
    """Return every s[t] = keep[t] s[t - 1] + added[t], in log2(L) passes (Hillis and Steele)."""
    reach = 1
    while reach < len(keep):
        added = added + keep * torch.cat([torch.zeros_like(added[:reach]), added[:-reach]])
        keep = keep * torch.cat([torch.ones_like(keep[:reach]), keep[:-reach]])
        reach *= 2
    return added + keep * before


class _Lookback(nn.Module):
    """Attention to the note that each step leaves, which is both its key and its value.

    Step t of an episode scores step j by its note, plus a learned bias for t - j, which finds a
    fixed delay. The last head adds one for t + j, which finds the steps in reverse order.
    """

    def __init__(self, features: int, window: int) -> None:
        super().__init__()
        self.window = window
        self.note = orthogonal(nn.Linear(features, NOTE), gain=1)
        self.query = nn.Linear(features, HEADS * NOTE)
        self.by_difference = nn.Parameter(torch.zeros(HEADS, window + 1))
        self.by_sum = nn.Parameter(torch.zeros(2 * window))

    def forward(self, x: Tensor, age: Tensor, trail: Tensor) -> tuple[Tensor, Tensor]:
        """`trail` [B, window, NOTE] has the notes of the steps before the chunk.

        The chunk is cut into blocks, each with only the notes that it can reach, so that a step
        costs the same in a chunk of any length.
        """
        (length, rows), notes = age.shape, self.note(x)
        blocks = -(-length // BLOCK)
        size = -(-length // blocks)
        queries, seen = self.query(x), torch.cat([trail, notes.transpose(0, 1)], 1)
        if extra := blocks * size - length:  # they come last, so no real step sees them
            queries, age = (torch.cat([each, each[:extra]]) for each in (queries, age))
        if blocks > 1:
            starts = size * torch.arange(blocks, device=x.device)[:, None]
            reach = starts + torch.arange(self.window + size, device=x.device)
            seen = seen.index_select(1, reach.flatten().clamp(max=self.window + length - 1))
        recalled = self._attend(
            queries.transpose(0, 1).reshape(rows * blocks, size, HEADS, NOTE).transpose(1, 2),
            seen.view(rows * blocks, self.window + size, NOTE),
            age.T.reshape(rows * blocks, size, 1),
        )
        return recalled.reshape(rows, blocks * size, HEADS * NOTE).transpose(0, 1)[:length], notes

    def _attend(self, queries: Tensor, notes: Tensor, age: Tensor) -> Tensor:
        """Map [N, HEADS, size, NOTE] to [N, size, HEADS, NOTE], with `window` + size notes each."""
        window, steps = self.window, torch.arange(notes.shape[1], device=notes.device)
        lag = steps[window:, None] - steps
        is_hidden = (lag < 0) | (lag > age.clamp(max=window))
        by_difference = (_BIAS_GAIN * self.by_difference)[:, lag.clamp(0, window)]
        by_sum = (_BIAS_GAIN * self.by_sum)[(2 * age - lag) % (2 * window)]
        is_last = torch.arange(HEADS, device=notes.device)[:, None, None] == HEADS - 1
        by_note = (queries / math.sqrt(NOTE)).flatten(1, 2) @ notes.mT
        scores = by_note.unflatten(1, (HEADS, -1)) + by_difference + by_sum[:, None] * is_last
        weights = scores.masked_fill(is_hidden[:, None], -math.inf).softmax(-1)
        return (weights.flatten(1, 2) @ notes).unflatten(1, (HEADS, -1)).transpose(1, 2)

"""Encoders from papers, in plain torch as people write them. Each takes an input's shape."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

Shape = Sequence[int]


class Residual(nn.Sequential):
    def forward(self, input: Tensor) -> Tensor:
        return input + super().forward(input)


def _with_head(shape: Shape, width: int, *layers: nn.Module) -> nn.Sequential:
    body = nn.Sequential(*layers, nn.Flatten())
    return body.append(nn.Linear(body(torch.zeros(2, *shape)).shape[1], width))


def nature(shape: Shape) -> nn.Module:
    """Mnih et al., 2015, which is also Stable-Baselines3's and CleanRL's network for Atari."""
    sizes = (shape[0], 32, 8, 4), (32, 64, 4, 2), (64, 64, 3, 1)
    layers = [layer for size in sizes for layer in (nn.Conv2d(*size), nn.ReLU())]
    return _with_head(shape, 512, *layers).append(nn.ReLU())


def impala(shape: Shape) -> nn.Module:
    """Espeholt et al., arXiv:1802.01561, at the size that CleanRL gives it for Procgen."""

    def block(n: int) -> nn.Module:
        return Residual(nn.ReLU(), nn.Conv2d(n, n, 3, 1, 1), nn.ReLU(), nn.Conv2d(n, n, 3, 1, 1))

    layers: list[nn.Module] = []
    for before, n in (shape[0], 16), (16, 32), (32, 32):
        layers += [nn.Conv2d(before, n, 3, 1, 1), nn.MaxPool2d(3, 2, 1), block(n), block(n)]
    return _with_head(shape, 256, *layers, nn.ReLU()).append(nn.ReLU())


def drq(shape: Shape) -> nn.Module:
    """DrQ-v2's encoder and trunk (Yarats et al., arXiv:2107.09645)."""
    sizes = (shape[0], 32, 3, 2), *[(32, 32, 3, 1)] * 3
    layers = [layer for size in sizes for layer in (nn.Conv2d(*size), nn.ReLU())]
    return _with_head(shape, 50, *layers).append(nn.LayerNorm(50)).append(nn.Tanh())


def minatar(shape: Shape) -> nn.Module:
    """Young and Tian, arXiv:1903.03176."""
    return _with_head(shape, 128, nn.Conv2d(shape[0], 16, 3), nn.ReLU()).append(nn.ReLU())


def minigrid(shape: Shape) -> nn.Module:
    """The network of MiniGrid's starter files (Willems, 2018)."""
    first = nn.Conv2d(shape[0], 16, 2), nn.ReLU(), nn.MaxPool2d(2)
    return _with_head(shape, 64, *first, nn.Conv2d(16, 32, 2), nn.ReLU(), nn.Conv2d(32, 64, 2))


def alphazero(shape: Shape) -> nn.Module:
    """A short tower of the blocks of Silver et al., arXiv:1712.01815."""

    def layer(before: int) -> list[nn.Module]:
        return [nn.Conv2d(before, 32, 3, 1, 1, bias=False), nn.BatchNorm2d(32)]

    blocks = [(Residual(*layer(32), nn.ReLU(), *layer(32)), nn.ReLU()) for _ in range(2)]
    return _with_head(shape, 64, *layer(shape[0]), nn.ReLU(), *(x for pair in blocks for x in pair))


def simba(shape: Shape) -> nn.Module:
    """SimBa's actor (Lee et al., arXiv:2410.09754)."""
    block = Residual(nn.LayerNorm(128), nn.Linear(128, 512), nn.ReLU(), nn.Linear(512, 128))
    return nn.Sequential(nn.Linear(shape[0], 128), block, nn.LayerNorm(128))


def tdmpc(shape: Shape) -> nn.Module:
    """TD-MPC2's state encoder, which ends in simplices (Hansen et al., arXiv:2310.16828)."""
    first = nn.Linear(shape[0], 256), nn.LayerNorm(256), nn.Mish()
    simplices = nn.Unflatten(1, (-1, 8)), nn.Softmax(-1), nn.Flatten()
    return nn.Sequential(*first, nn.Linear(256, 512), nn.LayerNorm(512), *simplices)


class Relational(nn.Module):
    """Attention between entities, and a maximum over them (Zambaldi et al., arXiv:1806.01830)."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.embed = nn.Linear(shape[1], 64)
        layer = nn.TransformerEncoderLayer(64, 4, 128, dropout=0, batch_first=True)
        self.blocks = nn.TransformerEncoder(layer, 2)

    def forward(self, entities: Tensor) -> Tensor:
        return self.blocks(self.embed(entities)).amax(1)


class Instructions(nn.Module):
    """BabyAI's reader of a sentence (Chevalier-Boisvert et al., arXiv:1810.08272)."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.words, self.reader = nn.Embedding(100, 128), nn.GRU(128, 128, batch_first=True)

    def forward(self, shares: Tensor) -> Tensor:
        return self.reader(self.words((100 * shares).long()))[1][0]


MODELS: dict[str, tuple[Callable[[Shape], nn.Module], Shape]] = {
    "nature": (nature, (256, 4, 84, 84)),
    "impala": (impala, (32, 3, 64, 64)),
    "drq": (drq, (32, 9, 84, 84)),
    "minatar": (minatar, (256, 4, 10, 10)),
    "minigrid": (minigrid, (256, 3, 7, 7)),
    "alphazero": (alphazero, (128, 2, 6, 7)),
    "simba": (simba, (256, 17)),
    "tdmpc": (tdmpc, (256, 17)),
    "relational": (Relational, (128, 12, 8)),
    "instructions": (Instructions, (128, 9)),
}
"""Each with the shape of a minibatch."""

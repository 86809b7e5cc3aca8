"""Encoders for sets, graphs and text. Their weights fit any number of items."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from rlkit.config.schema import ModelConfig
from rlkit.envs.spaces.collections import VOCABULARY, CollectionShape
from rlkit.models.distributions import ILLEGAL_LOGIT
from rlkit.models.layers import Dense, orthogonal

_HEAD_WIDTH, _WORD_WIDTH = 16, 16


def pooled(features: Tensor, mask: Tensor) -> Tensor:
    """Summarise features [rows, items, width] that are never negative, as [rows, 2 * width + 1].

    The summary is their mean, their maximum and the logarithm of their number. Unlike a sum, it
    stays in the range that training has seen when there are many more items.
    """
    features, count = features.where(mask[..., None], 0), mask.sum(1, keepdim=True).float()
    mean = features.sum(1) / count.clamp(min=1)
    return torch.cat([mean, features.amax(1), count.log1p() / 4], 1)


class SetEncoder(nn.Module):
    """The same layers on every item, as in Deep Sets (arXiv:1703.06114), or self-attention."""

    def __init__(self, shape: CollectionShape, config: ModelConfig) -> None:
        super().__init__()
        width, layers = config.item_width, config.item_layers
        attends = config.item_encoder == "attention"
        self.embed = Dense(shape.features, [width] * (1 if attends else layers), "relu")
        self.layers = nn.ModuleList(_SelfAttention(width) for _ in range(layers if attends else 0))

    def forward(self, part: Mapping[str, Tensor]) -> Tensor:
        items = self.embed(part["items"])
        for layer in self.layers:
            items = layer(items, part["mask"])
        return items.relu()


class _SelfAttention(nn.Module):
    """A transformer layer with no positions, so that the order of the items does not matter."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self._heads = max(1, width // _HEAD_WIDTH)
        inner = self._heads * _HEAD_WIDTH
        self.norm, self.project = nn.LayerNorm(width), nn.Linear(width, 3 * inner)
        self.output = nn.Linear(inner, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width)
        )

    def forward(self, items: Tensor, mask: Tensor) -> Tensor:
        projected = self.project(self.norm(items)).unflatten(-1, (3, self._heads, _HEAD_WIDTH))
        query, key, value = projected.permute(2, 0, 3, 1, 4).unbind()
        scores = (query @ key.mT / math.sqrt(_HEAD_WIDTH)).where(mask[:, None, None], ILLEGAL_LOGIT)
        items = items + self.output((scores.softmax(-1) @ value).transpose(1, 2).flatten(2))
        return items + self.mlp(items)


class GraphEncoder(nn.Module):
    """Message passing along and against each edge, with edge features (arXiv:1905.12265).

    A node takes the mean of its messages from each direction, and knows its two degrees.
    """

    def __init__(self, shape: CollectionShape, config: ModelConfig) -> None:
        super().__init__()
        width = config.item_width
        self.embed = orthogonal(nn.Linear(shape.features + 2, width))
        self.rounds = nn.ModuleList(
            _MessagePassing(width, shape.edge_features) for _ in range(config.item_layers)
        )

    def forward(self, part: Mapping[str, Tensor]) -> Tensor:
        # All rows' graphs become one, so that each message is a single gather and a single add.
        rows, size = part["mask"].shape
        first_node = size * torch.arange(rows, device=part["mask"].device)
        ends = (part["links"] + first_node[:, None, None]).flatten(0, 1).unbind(1)
        is_edge = part["edge_mask"].flatten()[:, None].float()
        degrees = [is_edge.new_zeros(rows * size, 1).index_add(0, end, is_edge) for end in ends]
        features = [part["nodes"].flatten(0, 1), *(degree.log1p() / 4 for degree in degrees)]
        nodes = self.embed(torch.cat(features, 1)).relu()
        pairs = zip(degrees, ends, strict=True)
        shares = [is_edge / degree.clamp(min=1).index_select(0, end) for degree, end in pairs]
        for one_round in self.rounds:
            nodes = one_round(nodes, part["edges"].flatten(0, 1), ends, shares)
        return nodes.unflatten(0, (rows, size))


class _MessagePassing(nn.Module):
    def __init__(self, width: int, edge_features: int) -> None:
        super().__init__()
        self.from_nodes = nn.ModuleList(orthogonal(nn.Linear(width, width), 1) for _ in range(2))
        self.from_edges = nn.ModuleList(
            orthogonal(nn.Linear(edge_features, width, bias=False), 1)
            for _ in range(2 if edge_features else 0)
        )
        self.update, self.norm = orthogonal(nn.Linear(3 * width, width), 1), nn.LayerNorm(width)

    def forward(self, nodes: Tensor, edges: Tensor, ends: Any, shares: Any) -> Tensor:
        """`ends` has the edges' two nodes, and `shares` its weights in those nodes' means."""
        received = []
        for to, project in enumerate(self.from_nodes):
            messages = project(nodes).index_select(0, ends[1 - to])
            if self.from_edges:
                messages = messages + self.from_edges[to](edges)
            messages = messages.relu() * shares[to]
            inbox = messages.new_zeros(nodes.shape)
            received.append(inbox.index_add(0, ends[to], messages))
        return self.norm(nodes + self.update(torch.cat([nodes, *received], 1))).relu()


class WordEncoder(nn.Module):
    """Reads each word together with the one before it, and with its place in the text.

    A word's vector is the sum of two, chosen by the two halves of its hash (arXiv:1709.03933).
    """

    def __init__(self, shape: CollectionShape, config: ModelConfig) -> None:
        super().__init__()
        self._half = math.isqrt(VOCABULARY)
        self.vectors = nn.Parameter(torch.randn(2 * self._half, _WORD_WIDTH) / math.sqrt(2))
        self.mix = Dense(2 * _WORD_WIDTH + 1, [config.item_width], "relu")

    def forward(self, part: Mapping[str, Tensor]) -> Tensor:
        words = part["words"].flatten()
        low, high = words % self._half, self._half + words // self._half
        vectors = self.vectors.index_select(0, low) + self.vectors.index_select(0, high)
        vectors = vectors.unflatten(0, part["words"].shape)
        before = torch.cat([torch.zeros_like(vectors[:, :1]), vectors], 1)[:, :-1]
        place = torch.arange(vectors.shape[1], device=vectors.device).float().log1p()
        return self.mix(torch.cat([vectors, before, place[:, None].expand_as(vectors[..., :1])], 2))


ITEM_ENCODERS = {"sequence": SetEncoder, "graph": GraphEncoder, "text": WordEncoder}

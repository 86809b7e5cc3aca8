"""The heads of an action chain: one for each link, which also sees the links before it."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from rlkit.config.schema import ModelConfig
from rlkit.envs.spaces.chain import ActionChain, Link
from rlkit.models.chain import Choice
from rlkit.models.distributions import ILLEGAL_LOGIT, FromNoise, Gaussian
from rlkit.models.layers import Dense, orthogonal

LEGAL = "chain/legal"
"""Among the inputs of a body whose action is a chain, the function for `Options.legal`."""


class Candidates(NamedTuple):
    """The items that a pointer chooses among."""

    features: Tensor
    """[rows, items, width]: each item as it was observed, and as the encoder has read it."""
    part: Mapping[str, Tensor]
    """The collection, as the encoder got it."""


class Options(NamedTuple):
    """What a chain's heads need besides the features of the whole observation."""

    candidates: Mapping[str, Candidates]
    legal: Callable[[Sequence[Tensor], Tensor], Tensor]
    """As `TailFilter.legal`."""


class Pointer(nn.Module):
    """Scores each item from its own features and from a context that all of them share."""

    def __init__(self, item_width: int, context_width: int, hidden: int, gain: float) -> None:
        super().__init__()
        self.from_item = orthogonal(nn.Linear(item_width, hidden, bias=False), 1)
        self.from_context = orthogonal(nn.Linear(context_width, hidden), 1)
        # The context also sets the weights of the score, so that matching two things is easy.
        self.weights = orthogonal(nn.Linear(context_width, hidden), gain / math.sqrt(hidden))
        nn.init.normal_(self.weights.bias, std=gain / math.sqrt(hidden))

    def forward(self, items: Tensor, context: Tensor) -> Tensor:
        hidden = (self.from_item(items) + self.from_context(context)[:, None]).relu()
        return (hidden * self.weights(context)[:, None]).sum(2)


class ChainHeads(nn.Module):
    """A pointer into a graph also sees the edges from each node that an earlier link chose."""

    def __init__(
        self,
        chain: ActionChain,
        width: int,
        examples: Mapping[str, Candidates],
        config: ModelConfig,
    ) -> None:
        super().__init__()
        self._links, self.heads = chain.links, nn.ModuleList()
        self.log_std = nn.ParameterDict()
        for index, link in enumerate(chain.links):
            size = link.options or link.columns.stop - link.columns.start
            if link.points_at:
                example = examples[link.points_at]
                size = example.features.shape[2]
                chosen = example.features.new_zeros(len(example.features)).long()
                seen = self._with_edges(link, example, [chosen] * index).shape[2]
                self.heads.append(Pointer(seen, width, config.item_width, gain=0.01))
            else:
                hiddens = [config.item_width] if index else []
                layers = Dense(width, hiddens, config.fcnet_activation, config.layer_norm)
                self.heads.append(layers.with_head(size, gain=0.01))
            if not link.options:
                self.log_std[str(index)] = nn.Parameter(torch.full((size,), config.log_std_init))
            width += size

    def forward(self, features: Tensor, options: Options, earlier: Sequence[Tensor]) -> FromNoise:
        """Return the distribution of the link that follows those with these values."""
        index, before = len(earlier), list(zip(self._links, earlier, strict=False))
        link, head = self._links[index], self.heads[index]
        context = torch.cat([features, *(_described(*pair, options) for pair in before)], 1)
        if not link.options:
            mean = head(context)
            return Gaussian(torch.cat([mean, self.log_std[str(index)].expand_as(mean)], 1))
        if link.points_at:
            candidates = options.candidates[link.points_at]
            logits = head(self._with_edges(link, candidates, earlier), context)
            present = candidates.part["mask"]
        else:
            logits = head(context)
            present = torch.ones_like(logits, dtype=torch.bool)
        legal = options.legal([value for each, value in before if each.options], present)
        return Choice(logits.where(legal, ILLEGAL_LOGIT))

    def _with_edges(self, link: Link, candidates: Candidates, earlier: Sequence[Tensor]) -> Tensor:
        pieces = [candidates.features]
        for other, node in zip(self._links, earlier, strict=False):
            if other.points_at == link.points_at and "links" in candidates.part:
                pieces.append(_edges_from(node, candidates.part))
        return torch.cat(pieces, 2) if len(pieces) > 1 else pieces[0]


def _described(link: Link, value: Tensor, options: Options) -> Tensor:
    """Return a link's value as features: a chosen item's own, a one-hot, or the numbers."""
    if link.points_at:
        features = options.candidates[link.points_at].features
        return features.gather(1, value[:, None, None].expand_as(features[:, :1]))[:, 0]
    if link.options:
        return (value[:, None] == torch.arange(link.options, device=value.device)).float()
    return value


def _edges_from(node: Tensor, graph: Mapping[str, Any]) -> Tensor:
    """Return for every node the number of edges to it from this one, and their summed features."""
    source, target = graph["links"].split(1, 2)
    is_wanted = ((source == node[:, None, None]) & graph["edge_mask"][..., None]).float()
    edges = torch.cat([is_wanted, graph["edges"] * is_wanted], 2)
    sums = edges.new_zeros(*graph["mask"].shape, edges.shape[2])
    return sums.scatter_add(1, target.expand_as(edges), edges)

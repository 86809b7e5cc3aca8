"""The distribution of an action whose parts are chosen in order, each given the earlier ones."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from rlkit.envs.spaces.chain import ActionChain, Link
from rlkit.models.distributions import ILLEGAL_LOGIT, Categorical, FromNoise, Gaussian, total
from rlkit.models.noise import normal_from

Conditional = Callable[[Sequence[Tensor]], FromNoise]
"""From the values of the earlier links, the distribution of the next."""


def pick(weights: Tensor, uniform: Tensor) -> Tensor:
    """Draw an index in proportion to `weights` [rows, options], from `uniform` [rows, 1].

    It takes one random number however many options there are, so padding changes no draw.
    """
    totals = weights.cumsum(1)
    return (totals <= uniform.clamp(max=1 - 1e-6) * totals[:, -1:]).sum(1)


class Choice(Categorical):
    """A categorical distribution that may have been padded to any width."""

    noise_width = 1

    def noise_from(self, uniform: Tensor) -> Tensor:
        return uniform

    def sample_with(self, noise: Tensor) -> Tensor:
        return pick(self.params.exp(), noise)

    def kl(self, other: Self) -> Tensor:
        width = min(self.params.shape[1], other.params.shape[1])
        own, others = self.params[:, :width], other.params[:, :width]
        return (own.exp() * (own - others)).sum(-1)


class Chain(FromNoise):
    """p(a1) p(a2 | a1) and so on. Only the options along one path are ever scored.

    `params`, `entropy` and `kl` are those of the conditional distributions along the action that
    was `taken`, or else along the likeliest. Over sampled actions, their mean is the exact entropy
    or KL divergence of the whole. One that is rebuilt from its `params` knows only that path.
    """

    def __init__(self, chain: ActionChain, conditional: Conditional, taken: Tensor | None) -> None:
        self._chain, self._conditional, self._taken = chain, conditional, taken
        self._first = conditional([])
        if torch.is_grad_enabled():
            self.params = self.params  # cached now, or a caller in no_grad could be the first

    @classmethod
    def from_params(cls, chain: ActionChain, params: Tensor) -> Self:
        fixed = [link for link in chain.links if not link.points_at]
        widths = [link.options or 2 * _width(link) for link in fixed]
        *pieces, rest = params.split([*widths, params.shape[1] - sum(widths)], 1)
        of_link = dict(zip(map(id, fixed), pieces, strict=True))
        for index, link in enumerate(chain.pointers):
            of_link[id(link)] = rest[:, index :: len(chain.pointers)]
        parts = [(Choice if x.options else Gaussian)(of_link[id(x)]) for x in chain.links]
        return cls(chain, lambda earlier: parts[len(earlier)], None)

    @cached_property
    def params(self) -> Tensor:  # type: ignore[override]
        """The pointers' logits come last, interleaved, so that the row can be padded at its end."""
        pairs = list(zip(self._chain.links, self._parts, strict=True))
        pieces = [part.params for link, part in pairs if not link.points_at]
        if logits := [part.params for link, part in pairs if link.points_at]:
            widest = max(each.shape[1] for each in logits)
            logits = [
                pad(each, (0, widest - each.shape[1]), value=ILLEGAL_LOGIT) for each in logits
            ]
            pieces.append(torch.stack(logits, 2).flatten(1))
        return torch.cat(pieces, 1)

    def given(self, action: Tensor) -> Self:
        """Return the same distribution, with its path along this action."""
        if action is self._taken:
            return self
        return type(self)(self._chain, self._part_after, action)

    @property
    def noise_width(self) -> int:
        return sum(map(_width, self._chain.links))

    def noise_from(self, uniform: Tensor) -> Tensor:
        links = self._chain.links
        pairs = zip(links, uniform.split(list(map(_width, links)), 1), strict=True)
        return torch.cat([own if link.options else normal_from(own) for link, own in pairs], 1)

    def sample_with(self, noise: Tensor) -> Tensor:
        draws = noise.split([_width(link) for link in self._chain.links], 1)
        return self._joined(self._walk(lambda index, part: part.sample_with(draws[index]))[1])

    def mode(self) -> Tensor:
        """Return each part's likeliest value, given those before it."""
        return self._joined(self._walk(lambda index, part: part.mode())[1])

    def log_prob(self, action: Tensor) -> Tensor:
        parts = enumerate(self.given(action)._parts)
        return total([part.log_prob(self._value(action, index)) for index, part in parts])

    def entropy(self) -> Tensor:
        return total([part.entropy() for part in self._parts])

    def kl(self, other: Self) -> Tensor:
        return total([own.kl(its) for own, its in zip(self._parts, other._parts, strict=True)])

    @cached_property
    def _parts(self) -> list[FromNoise]:
        taken = self._taken
        return self._walk(
            lambda at, part: part.mode() if taken is None else self._value(taken, at)
        )[0]

    def _part_after(self, earlier: Sequence[Tensor]) -> FromNoise:
        return self._conditional(earlier) if earlier else self._first

    def _walk(
        self, choose: Callable[[int, FromNoise], Tensor]
    ) -> tuple[list[FromNoise], list[Tensor]]:
        """Return each link's distribution, and the value that `choose` takes from it."""
        parts: list[FromNoise] = []
        values: list[Tensor] = []
        for index in range(len(self._chain.links)):
            parts.append(self._part_after(values))
            values.append(choose(index, parts[-1]).detach())
        return parts, values

    def _value(self, action: Tensor, index: int) -> Tensor:
        if self._chain.is_one_choice:
            return action
        link = self._chain.links[index]
        return action[:, link.columns.start].long() if link.options else action[:, link.columns]

    def _joined(self, values: list[Tensor]) -> Tensor:
        if self._chain.is_one_choice:
            return values[0]
        pairs = sorted(
            zip(self._chain.links, values, strict=True), key=lambda x: x[0].columns.start
        )
        return torch.cat([(x[:, None] if link.options else x).float() for link, x in pairs], 1)


def _width(link: Link) -> int:
    return link.columns.stop - link.columns.start

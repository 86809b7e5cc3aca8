"""Loss terms from callbacks and from whole models."""

from collections.abc import Sequence
from functools import reduce
from operator import add

import torch
from torch import Tensor

from rlkit.errors import TrainingError
from rlkit.execution.readback import Readback
from rlkit.learning.group import LearnerGroup
from rlkit.learning.loss_router import LossRouter
from rlkit.learning.metric_sums import MetricSums
from rlkit.learning.minibatches import Minibatch
from rlkit.models.network import PolicyNetwork
from rlkit.plugins.callbacks import Callback, implementing

_AFTER_SHORT_CHUNKS = (
    " Layers before a memory also see the padding of short chunks. Use the loss's `features`, or "
    "make each env copy's share of the batch a multiple of model.max_seq_len."
)


class ExtraLosses:
    """Collects the loss terms that callbacks and models add to the algorithm's."""

    def __init__(
        self, model: PolicyNetwork, callbacks: Sequence[Callback], router: LossRouter
    ) -> None:
        self._model, self._router = model, router
        self._callbacks = implementing(callbacks, "loss")
        self.exist = bool(self._callbacks) or model.body.has_loss
        self.allow_for_padding = not model.body.has_loss and all(
            callback.allows_for_padding for callback in self._callbacks
        )
        self._sums = MetricSums("A loss")

    def add_to(self, per_row: Tensor, minibatch: Minibatch, run: object) -> Tensor:
        total = self.total(minibatch, run) if self.exist else None
        return per_row if total is None else per_row + total

    def total(self, minibatch: Minibatch, run: object) -> Tensor | None:
        """Return the sum of the added losses for each row."""
        body, value, terms = self._model.body, minibatch.value, []
        if body.has_loss:
            inputs = self._model.inputs(minibatch.rows, body.views)
            term = body.loss(inputs, minibatch.distribution, value, minibatch.features)
            terms.append(("model", "The model", term))
        features = None if body.has_loss else minibatch.features  # a whole model's are its own
        for callback in self._callbacks:
            # Its own, since it may change them. Gathering them is not free.
            rows = dict(minibatch.rows) if callback.reads_rows else None
            arguments = vars(minibatch) | {"rows": rows, "features": features}
            terms.append(
                (callback.label, callback.who, callback.call("loss", **arguments, run=run))
            )
        logged: dict[str, Tensor] = {}
        for label, who, term in terms:
            if term is None:
                continue
            if not torch.is_tensor(term) or term.shape not in ((), value.shape):
                raise TrainingError(
                    f"{who} returned a loss of shape {tuple(getattr(term, 'shape', ['?']))}. It "
                    f"should be a tensor with one value for each of the {len(value)} rows."
                    + (_AFTER_SHORT_CHUNKS if self._model.is_recurrent else "")
                )
            self._router.check_term(who, term)
            logged[f"loss/{label}"] = term if term.ndim else term.expand_as(value)
        self._sums.add(logged, minibatch.mask)
        return reduce(add, logged.values()) if logged else None

    def take_metrics(self) -> dict[str, float]:
        """Return each term's mean over this learner's rows since the last call."""
        return self._sums.take(LearnerGroup(), Readback())().means

"""The loader of policies that were logged as MLflow models. They name this module: it must stay."""

import math
from contextlib import suppress
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np

from rlkit.inference.loading import load_policy
from rlkit.inference.named import named_values, table_columns, table_rows
from rlkit.inference.policy import Policy


class ServedPolicy:
    """A policy behind MLflow's `predict` interface."""

    def __init__(self, path: str) -> None:
        # Whoever loads an MLflow model has already let it choose the module that loads it.
        self.policy = load_policy(Path(path), trust_code=True, adapt=False)
        self._lock = Lock()

    def predict(self, model_input: Any, params: Any = None) -> Any:
        """Return the likeliest action for each observation.

        A table's columns are matched by name. With memory, the rows are one episode in order.
        """
        actions, where = [], ""
        try:
            with self._lock:  # MLflow's server answers from several threads
                self.policy.reset()
                for row, observation in enumerate(self._observations(model_input)):
                    where = f"Row {row}: "
                    actions.append(self.policy.act(observation))
        except ValueError as error:
            from rlkit.serving.payloads import BadInputError  # MLflow is slow to import

            raise BadInputError(f"{where}{error}") from None
        return actions if self.policy.action_space.shape is None else np.array(actions)

    def get_raw_model(self) -> Policy:
        return self.policy

    def _observations(self, given: Any) -> Any:
        if (columns := table_columns(given)) is not None:
            return table_rows(columns)
        if (values := named_values(given)) is not None:
            return [values] if self.policy._is_single(values) else table_rows(values)
        shape = self.policy.observation_space.shape
        if shape is None or (isinstance(given, list) and any(map(named_values, given[:1]))):
            return given
        array, size = np.asarray(given), math.prod(shape)
        if array.size and size not in (array.size, math.prod(array.shape[1:])):
            raise ValueError(f"The input has shape {array.shape}, and a row should have {shape}.")
        return array.reshape(-1, *shape)

    def __getstate__(self) -> dict[str, Any]:
        return {"policy": self.policy}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.policy, self._lock = state["policy"], Lock()


def _load_pyfunc(path: str) -> ServedPolicy:
    from rlkit.serving.payloads import accept_standard_payloads

    # Another release of MLflow than the model requires may lack what is wrapped.
    with suppress(AttributeError):
        accept_standard_payloads()
    return ServedPolicy(path)

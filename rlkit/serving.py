"""The loader of policies that were logged as MLflow models. They name this module: it must stay."""

from pathlib import Path
from typing import Any

import numpy as np

from rlkit.inference.loading import load_policy
from rlkit.inference.named import named_values, table_columns, table_rows


class ServedPolicy:
    """A policy behind MLflow's `predict` interface."""

    def __init__(self, path: str) -> None:
        # Whoever loads an MLflow model has already let it choose the module that loads it.
        self.policy = load_policy(Path(path), trust_code=True)

    def predict(self, model_input: Any, params: Any = None) -> Any:
        """Return the likeliest action for each observation.

        A table's columns are matched by name. With memory, the rows are one episode in order.
        """
        self.policy.reset()
        actions = []
        for row, observation in enumerate(self._observations(model_input)):
            try:
                actions.append(self.policy.act(observation))
            except ValueError as error:
                raise ValueError(f"Row {row}: {error}") from None
        return actions if self.policy.action_space.shape is None else np.array(actions)

    def _observations(self, given: Any) -> Any:
        if (columns := table_columns(given)) is not None:
            return table_rows(columns)
        if (values := named_values(given)) is not None:
            return [values] if self.policy._is_single(values) else table_rows(values)
        shape = self.policy.observation_space.shape
        has_names = isinstance(given, list) and any(map(named_values, given[:1]))
        return given if shape is None or has_names else np.reshape(given, (-1, *shape))


def _load_pyfunc(path: str) -> ServedPolicy:
    return ServedPolicy(path)

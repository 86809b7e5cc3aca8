"""The loader of policies that were logged as MLflow models. They name this module: it must stay."""

from pathlib import Path
from typing import Any

import numpy as np

from rlkit.inference.loading import load_policy


class ServedPolicy:
    """A policy behind MLflow's `predict` interface."""

    def __init__(self, path: str) -> None:
        # Whoever loads an MLflow model has already let it choose the module that loads it.
        self.policy = load_policy(Path(path), trust_code=True)

    def predict(self, model_input: Any, params: Any = None) -> Any:
        """Return the likeliest action for each observation.

        With memory, they are one episode in order.
        """
        observations = model_input.to_numpy() if hasattr(model_input, "to_numpy") else model_input
        if self.policy.observation_space.shape is not None:
            observations = np.reshape(observations, (-1, *self.policy.observation_space.shape))
        self.policy.reset()
        actions = [self.policy.act(observation) for observation in observations]
        return actions if self.policy.action_space.shape is None else np.array(actions)


def _load_pyfunc(path: str) -> ServedPolicy:
    return ServedPolicy(path)

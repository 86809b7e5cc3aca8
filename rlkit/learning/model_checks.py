"""Refuses the layers that a learner could not train as torch defines them."""

from rlkit.errors import ConfigError
from rlkit.job import PolicyJob
from rlkit.models.determinism import mixes_rows, random_layer
from rlkit.models.network import PolicyNetwork


class MixedRowsError(ConfigError):
    """A layer mixes the rows of a minibatch where the learner cannot allow that."""


def check_layers(policy: PolicyJob, model: PolicyNetwork) -> None:
    config = policy.config
    if not model.mode_dependent:
        return
    if model.trains_in_eval_mode:
        needs = f"algorithm.name={config.algorithm.name} has to train the very policy that acted"
    elif config.num_learners > 1:
        needs = f"num_learners={config.num_learners} has to give the update of a single learner"
    else:
        return
    if layer := random_layer(model):
        raise ConfigError(
            f"{needs}, and the model's {layer} draws random numbers. Remove it, give it a dropout "
            "of 0, or call eval() on it."
        )
    if mixes_rows(model, training=not model.trains_in_eval_mode):
        raise MixedRowsError(
            f"{needs}, and the model's output for one row depends on another env copy's. In place "
            "of a BatchNorm on the batch's own statistics, use a LayerNorm."
        )

"""Refuses the methods of models and algorithms that rlkit would never call."""

from collections.abc import Sequence
from functools import partial
from inspect import getattr_static, ismethod

from rlkit.config.schema import ModelConfig
from rlkit.errors import ConfigError
from rlkit.models.memory import Memory
from rlkit.models.network import PolicyNetwork
from rlkit.models.trunk import Trunk
from rlkit.models.whole import Model
from rlkit.plugins import foreign_names
from rlkit.plugins.binding import hook_names, is_marked
from rlkit.plugins.hookspecs import CallbackHooks
from rlkit.plugins.uncalled import nearly, refuse_uncalled

_AROUND_STEPS = "start_iteration", "end_epoch", "end_iteration", "phase"
_OF_AN_ALGORITHM = *_AROUND_STEPS, "estimate_advantages", "state_dict", "load_state_dict"
_ONLY_OF_CALLBACKS = {*hook_names(CallbackHooks), *foreign_names.HOOKS} - {
    "loss",
    *_OF_AN_ALGORITHM,
}
_FOR_A_CALLBACK = "Hooks are called only on what is listed in callbacks. Move it to a callback."
_FOR_A_WHOLE_MODEL = "Only an rlkit.Model has that method. Make it one, or rename the method."


def check_model_methods(
    network: PolicyNetwork, config: ModelConfig, others: Sequence[object]
) -> None:
    """`others` may call them: the algorithm and the callbacks."""
    check = partial(_check_part, [*others, *network.modules()])
    setting = f"model.custom_model={config.custom_model}"
    for part in network.modules():
        if isinstance(part, Trunk):
            for method in ("loss", "custom_loss"):
                if ismethod(getattr(part.encoder, method, None)):
                    raise ConfigError(
                        f"{setting} is an encoder, so its {method} method would never be called. "
                        "To add a loss, make it an rlkit.Model, or use a callback's loss hook. "
                        "Otherwise rename the method."
                    )
            check(part.encoder, setting)
        elif isinstance(part, Memory):
            check(part, config.memory_setting)
        elif part is getattr(network.body, "model", None):
            check(part, setting)


def _check_part(callers: Sequence[object], part: object, who: str) -> None:
    def advice_for(name: str) -> str | None:
        if advice := foreign_names.MODEL_METHODS.get(name.removeprefix("_")):
            return advice
        if ours := nearly(name, ("initial_state", "loss")):
            if not isinstance(part, Model):
                return _FOR_A_WHOLE_MODEL
            return None if name == ours else f"Name it {ours}."
        return _FOR_A_CALLBACK if name in _ONLY_OF_CALLBACKS else None

    refuse_uncalled(part, who, advice_for, callers)


def check_algorithm_methods(algorithm: object, who: str, replays: bool) -> None:
    def advice_for(name: str) -> str | None:
        if replays and name in ("end_epoch", "estimate_advantages"):
            return "With replay there are no epochs or advantages. Remove it."
        if name in _AROUND_STEPS and hasattr(algorithm, "update") and not replays:
            return "An algorithm that has an update method runs its own loop. Call it from there."
        if ours := nearly(name, _OF_AN_ALGORITHM):
            return None if name == ours else f"Name it {ours}."
        if name in _ONLY_OF_CALLBACKS or is_marked(getattr_static(algorithm, name)):
            return f"{_FOR_A_CALLBACK} An algorithm can have: {', '.join(_OF_AN_ALGORITHM)}."
        return None

    refuse_uncalled(algorithm, who, advice_for)

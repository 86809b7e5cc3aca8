"""RLlib's values that mean something else here, or that rlkit can do without."""

from collections.abc import Callable
from typing import Any

_OFF = False, None
NEUTRAL_VALUES: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(
        (
            *("noisy", "parameter_noise", "soft_q", "per_worker_exploration", "soft_horizon"),
            *("worker_side_prioritization", "no_done_at_end", "use_state_preprocessor"),
            *(
                "_deterministic_loss",
                "_use_beta_distribution",
                "postprocess_inputs",
                "input_config",
            ),
            *("observation_fn", "before_learn_on_batch", "multiagent.observation_fn"),
            *("env_to_module_connector", "module_to_env_connector", "learner_connector"),
            *("_env_to_module_connector", "_module_to_env_connector", "_learner_connector"),
            *("rl_module_spec", "_rl_module_spec", "_learner_class", "learner_class"),
            *("actor_lr_schedule", "policies", "env_task_fn", "custom_preprocessor"),
            *("model.custom_action_dist", "model.custom_preprocessor", "model.no_final_linear"),
            *("model.custom_options", "model.squash_to_range", "model.encoder_latent_dim"),
            *("model.fcnet_use_layernorm", "exploration_config.warmup_timesteps"),
        ),
        _OFF,
    ),
    "num_atoms": (1,),
    "tau": (1,),
    "twin_q": (True,),
    "explore": (True,),
    "use_critic": (True,),
    "use_huber": (True,),
    "td_error_loss_fn": ("huber",),
    "grad_clip_by": ("global_norm",),
    "target_network_update_freq": (0, 1),
    "input": ("sampler",),
    "input_": ("sampler",),
    "model.conv_activation": ("relu",),
    "exploration_config": ({"type": "StochasticSampling"},),
    "exploration_config.type": ("StochasticSampling",),
}
"""The settings that change what is learned and that rlkit lacks, with their harmless values."""


def _filters(layers: Any) -> Any:
    """RLlib's kernels and strides may be pairs. Only square ones carry over."""

    def side(size: Any) -> Any:
        return size[0] if isinstance(size, list) and size == size[:1] * 2 and size else size

    is_table = isinstance(layers, list) and all(isinstance(layer, list) for layer in layers)
    return [[side(size) for size in layer[:3]] for layer in layers] if is_table else layers


def _renamed(**names: Any) -> Callable[[Any], Any]:
    return lambda value: names.get(value, value) if isinstance(value, str) else value


CONVERSIONS: dict[str, Callable[[Any], Any]] = {
    "env.normalize_obs": _renamed(NoFilter=False, MeanStdFilter=True, ConcurrentMeanStdFilter=True),
    "env.clip_reward": lambda limit: 1 if limit is True else limit or None,
    "device": lambda gpus: "auto" if gpus else "cpu",
    "model.fcnet_activation": _renamed(swish="silu"),
    "algorithm.replay_ratio": lambda intensity: intensity or "auto",
    "model.conv_filters": _filters,
    "evaluation.every_iterations": lambda every: every or None,
    "checkpoints.every_iterations": lambda every: every or None,
}


def changes_learning(key: str, value: Any) -> bool:
    return key in NEUTRAL_VALUES and value not in (*NEUTRAL_VALUES[key], {}, [])

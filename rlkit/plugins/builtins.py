"""rlkit's own parts, registered as any plugin's are."""

from rlkit.planning.algorithm import (
    CLIPPING_KEYS,
    EPOCH_KEYS,
    PRIORITY_KEYS,
    WEIGHT_KEYS,
    AlgorithmSpec,
)
from rlkit.plugins.hookspecs import Register, hookimpl


@hookimpl
def register_models(register: Register) -> None:
    register("mlp", "rlkit.models.encoders:MLP")
    register("cnn", "rlkit.models.encoders:CNN")


@hookimpl
def register_envs(register: Register) -> None:
    register("envpool", "rlkit.envs.builtin.envpool:EnvPool")
    register("tensor_cartpole", "rlkit.envs.builtin.tensor_cartpole:TensorCartPole")
    register("recall", "rlkit.envs.builtin.memory_tasks:Recall")
    register("cartpole_no_velocity", "rlkit.envs.builtin.memory_tasks:cartpole_no_velocity")


@hookimpl
def register_advantage_estimators(register: Register) -> None:
    register("gae", "rlkit.learning.returns:gae")


@hookimpl
def register_algorithms(register: Register) -> None:
    keys: tuple[str, ...] = *EPOCH_KEYS, *CLIPPING_KEYS, *WEIGHT_KEYS
    register("ppo", AlgorithmSpec("rlkit.algorithms.ppo:PPO", keys=keys, data_parallel=True))
    register("a2c", AlgorithmSpec("rlkit.algorithms.a2c:A2C", keys=WEIGHT_KEYS, data_parallel=True))
    keys = *PRIORITY_KEYS, "double_q", "target_update_interval"
    register("dqn", AlgorithmSpec("rlkit.algorithms.dqn:DQN", policy="q", keys=keys))
    keys = *PRIORITY_KEYS, "tau", "initial_alpha", "target_entropy"
    register("sac", AlgorithmSpec("rlkit.algorithms.sac:SAC", policy="squashed", keys=keys))

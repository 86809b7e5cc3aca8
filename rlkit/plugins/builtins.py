"""rlkit's own parts, registered as any plugin's are."""

from rlkit.plugins.hookspecs import Register, hookimpl


@hookimpl
def register_models(register: Register) -> None:
    register("mlp", "rlkit.models.encoders:MLP")
    register("cnn", "rlkit.models.encoders:CNN")


@hookimpl
def register_envs(register: Register) -> None:
    register("envpool", "rlkit.envs.envpool:EnvPool")
    register("recall", "rlkit.envs.memory_tasks:Recall")
    register("cartpole_no_velocity", "rlkit.envs.memory_tasks:cartpole_no_velocity")


@hookimpl
def register_advantage_estimators(register: Register) -> None:
    register("gae", "rlkit.algorithms.returns:gae")


@hookimpl
def register_algorithms(register: Register) -> None:
    register("ppo", "rlkit.algorithms.ppo.algorithm:PPO")

"""rlkit's own parts, registered as any plugin's are."""

from rlkit.hookspecs import Register, hookimpl


@hookimpl
def register_models(register: Register) -> None:
    register("mlp", "rlkit.models.mlp:MLP")


@hookimpl
def register_advantage_estimators(register: Register) -> None:
    register("gae", "rlkit.algorithms.returns:gae")

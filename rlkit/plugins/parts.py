"""The registered parts that a model is put together from."""

from typing import Any, NamedTuple, Self

from rlkit.config.schema import ModelConfig
from rlkit.envs.info import EnvInfo
from rlkit.errors import ConfigError
from rlkit.planning.model import encoder_name, has_custom_distribution
from rlkit.plugins.registry import BUILT_IN, Entry, Registry


class ModelParts(NamedTuple):
    """The encoder, memory and distribution that a config names, and the algorithm's heads."""

    encoder: Entry
    """Or the whole model."""
    memory: Entry | None
    distribution: Entry | None
    """None for the action space's standard one."""
    heads: Entry

    @classmethod
    def find(cls, model: ModelConfig, heads: str, env: EnvInfo, registry: Registry) -> Self:
        memory = distribution = None
        if model.memory_name is not None:
            memory = registry.find("memories", model.memory_name, "model.memory")
        if model.distribution and has_custom_distribution(model, env):
            distribution = registry.find("distributions", model.distribution, "model.distribution")
        encoder = registry.find("models", encoder_name(model, env), "model.custom_model")
        return cls(encoder, memory, distribution, registry.registered("heads", heads))

    @property
    def are_built_in(self) -> bool:
        return all(part is None or part.plugin == BUILT_IN for part in self)

    def custom_distribution(self, env: EnvInfo) -> tuple[Any, int] | None:
        """Return the custom distribution's class, and how many parameters it takes."""
        if self.distribution is None:
            return None
        kind = self.distribution.load("model.distribution")
        try:
            if not hasattr(kind, "num_params"):
                raise ValueError("it is not a subclass of rlkit.Distribution")
            return kind, kind.num_params(env.action_space)
        except ValueError as error:
            raise ConfigError(
                f"model.distribution={self.distribution.name} cannot serve {env.action_space}: "
                f"{error}. Choose another, or remove the key."
            ) from None

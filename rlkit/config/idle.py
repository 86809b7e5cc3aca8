"""The cases in which a key has no effect. Each key in the schema names its own."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from rlkit.config.rules import spell

if TYPE_CHECKING:
    from rlkit.planning.notices import Use


class Idle(NamedTuple):
    """A case in which a key has no effect."""

    reason: str
    """For a notice. It may name the `{algorithm}`, `{optimizer}`, `{memory}`, `{distribution}`
    or `{policy}`."""
    holds: Callable[["Use"], object]
    when: str = ""
    """For the reference, where `reason` does not say that."""

    def provided(self, key: str, value: object, words: str = "") -> "Idle":
        """Return the narrower case in which this key also has this value."""
        when = f"{self.when or self.reason}, and {words or f'{key} is {spell(value)}'}"
        return Idle(self.reason, lambda use: self.holds(use) and use.of(key) == value, when)


def if_off(key: str, spelling: str = "false") -> Idle:
    return Idle(f"{key} is {spelling}", lambda use: not use.of(key))


def if_unset(key: str) -> Idle:
    return if_off(key, "not set")


def if_listed(schedule: str, what: str) -> Idle:
    return Idle(f"{schedule} lists the {what}", lambda use: not isinstance(use.of(schedule), str))


def unless_optimizer(*names: str) -> tuple[Idle, Idle]:
    """Return the cases for a setting that only these built-in optimizers have."""
    return (
        Idle("{optimizer} does not use it", lambda use: use.config.optimizer.name not in names),
        Idle(
            "{optimizer} takes it from optimizer.custom_config",
            lambda use: not use.config.optimizer.is_built_in,
        ),
    )


def _with_a_custom_model(when: str, holds: Callable[["Use"], object]) -> Idle:
    reason = "a custom model takes its settings from custom_model_config"
    return Idle(reason, lambda use: use.model.custom_model and holds(use), when)


def _has_workers(use: "Use") -> bool:
    may_get_some = use.config.sampler.num_workers == "auto" and not use.config.env.is_batched
    return may_get_some or use.sampling.workers > 0


def _has_channels(use: "Use") -> bool:
    parts = use.policy.env.observations.parts
    return any(part.is_a_stack or (part.is_image and len(part.shape) == 3) for part in parts)


def _has_built_in_critics(use: "Use") -> bool:
    """Return whether a whole model is trained by critics, which the `model` keys then shape."""
    return use.setup.whole_model and use.algorithm.heads.value is None


def _collections(use: "Use") -> set[str]:
    """Return the kinds that the built-in encoder reads."""
    is_built_in = not use.model.custom_model or _has_built_in_critics(use)
    found = use.policy.env.observations.collections if is_built_in else ()
    return {part.shape.kind for _, part in found}


def _joins(use: "Use") -> bool:
    """Return whether a critic has dense layers that join an action or a state to the encoder."""
    if use.setup.whole_model:
        return _has_built_in_critics(use)
    return use.config.multi_agent.critic == "central" or use.algorithm.heads.actions == "bounded"


OTHER_COMMAND = Idle(
    "it belongs to another command (to go on training, use resume=)",
    lambda use: True,
    "the command is train or plan",
)
ONE_AGENT = Idle("the env has one agent", lambda use: not use.env.team)
SELF_PLAY = Idle(
    "self-play has one policy",
    lambda use: use.config.multi_agent.league.enabled,
    "self-play is enabled",
)
NO_SELF_PLAY = Idle(
    "multi_agent.self_play.enabled is false", lambda use: not use.config.multi_agent.league.enabled
)
FROZEN = Idle("{policy} is frozen", lambda use: use.policy.frozen)

NO_LOGS = Idle(
    "data.path is not set",
    lambda use: not (use.config.data.path or use.key == "data.record" or use.is_zero("data.share")),
    "data.path is not set, apart from data.record",
)
LOGS_ALONE = Idle(
    "the run learns from logs alone",
    lambda use: use.config.data.is_only_source and not use.is_zero("sampler.num_workers"),
)
OWN_EPISODES = Idle(
    "the run has episodes of its own", lambda use: not use.config.data.is_only_source
)
ONE_STEP = Idle("each row is a decision of its own", lambda use: use.config.data.one_step is True)
WITHOUT_ENV = Idle("there is no env", lambda use: not use.has_an_env)
NO_EVALUATION = Idle(
    "evaluation.every_iterations is not set",
    lambda use: not (use.config.evaluation.every_iterations or use.evaluates_on_request),
)
BORROWED_COPIES = Idle(
    "evaluation borrows all of the training copies",
    lambda use: (
        use.env.traits.one_per_process
        or (use.env.traits.is_asynchronous and not use.config.evaluation.env)
    ),
)
FIXED_BATCH = Idle(
    "only complete_episodes varies the size of a batch",
    lambda use: use.config.batch_mode.name != "complete_episodes",
    "the mode is another",
)
ONE_OBJECT = Idle(
    "one object holds all of the env's copies",
    lambda use: use.config.env.is_batched or use.env.traits.is_asynchronous,
)
NO_WORKERS = Idle("there are no worker processes", lambda use: not _has_workers(use))

NO_MEMORY = Idle("the model has no memory", lambda use: not use.setup.is_recurrent)
NO_LSTM = Idle(
    "model.use_lstm is false",
    lambda use: use.model.memory_name in (None, "attention"),
    "there is no memory, or it is attention",
)
NO_ATTENTION = if_off("model.use_attention")
NO_MEMORY_OPTIONS = Idle(
    "model.memory names no memory that takes options",
    lambda use: not use.model.memory_takes_options,
)
MEMORY_WITH_OPTIONS = Idle(
    "{memory} takes its settings from model.memory_config",
    lambda use: use.model.memory_takes_options,
)
NO_MEMORY_TO_SHARE = Idle(
    "it needs a memory, and vf_share_layers=false",
    lambda use: not use.model.has_memory or use.model.vf_share_layers,
    "there is no memory, or model.vf_share_layers is true",
)

NO_CNN = Idle("the encoder is not the CNN", lambda use: not use.has_convolutions)
NO_CHANNELS = Idle("the observation has no image with channels", lambda use: not _has_channels(use))
FIXED_SIZE = Idle(
    "the observation has no Sequence, Graph or text",
    lambda use: not use.policy.env.observations.is_ragged,
)
NO_SEQUENCE = Idle(
    "the built-in encoder reads no Sequence", lambda use: "sequence" not in _collections(use)
)
NO_ITEM_LAYERS = Idle(
    "the built-in encoder reads no Sequence or Graph", lambda use: _collections(use) <= {"text"}
)
NO_ITEMS = Idle(
    "no built-in layer reads items", lambda use: not (_collections(use) or use.policy.env.chain)
)
DISCRETE = Idle("the actions are not continuous", lambda use: not use.policy.env.actions.continuous)
ONE_NETWORK = Idle(
    "{algorithm} has one network, which reads policy_inputs",
    lambda use: use.algorithm.heads.value == "derived",
)
OWN_HEADS = Idle(
    "{algorithm} brings its own heads", lambda use: use.algorithm.heads.value != "head"
)
CUSTOM_DISTRIBUTION = Idle(
    "the distribution is {distribution}", lambda use: use.has_custom_distribution
)
CUSTOM_MODEL = _with_a_custom_model(
    "there is a custom model", lambda use: not _has_built_in_critics(use)
)
WHOLE_MODEL = _with_a_custom_model("the model is a whole one", lambda use: use.setup.whole_model)
NO_LATER_LAYERS = _with_a_custom_model(
    "the model is a whole one, and has no critics beside it",
    lambda use: use.setup.whole_model and not _has_built_in_critics(use),
)
NO_ENCODER_LAYERS = _with_a_custom_model(
    "there is a custom model, and no critic joins an action or a state to it",
    lambda use: not _joins(use),
)
NO_DENSE_LAYERS = _with_a_custom_model(
    "no built-in layer follows a custom model",
    lambda use: not _joins(use) and (use.setup.whole_model or not use.model.post_fcnet_hiddens),
)

NO_REPLAY = Idle("{algorithm} has no replay", lambda use: not use.algorithm.replay)
BUILT_IN_OPTIMIZER = Idle(
    "{optimizer} takes its settings from the other keys",
    lambda use: use.config.optimizer.is_built_in,
    "the optimizer is a built-in one",
)
NO_ENTROPY = Idle(
    "algorithm.entropy_coeff is 0",
    lambda use: isinstance(use.of(use.key), str) and not use.config.algorithm.entropy_coeff,
    "it is not a list, and algorithm.entropy_coeff is 0",
)
NO_KL = Idle(
    "algorithm.kl_coeff is 0 (the early stop is target_kl)",
    lambda use: (
        not (use.config.algorithm.kl_coeff or use.config.optimizer.schedule == "adaptive_kl")
    ),
    "neither of those is in use",
)
ONE_EPOCH = Idle("there is only one epoch", lambda use: use.config.algorithm.num_sgd_iter == 1)
NO_ALGORITHM_OPTIONS = Idle(
    "{algorithm} takes no options", lambda use: not use.algorithm.takes_options
)

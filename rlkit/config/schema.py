"""Every config key, with its type, default, rule and meaning, and when it has no effect.

This is the only place where a key is described: Hydra's defaults and the tables of
docs/configuration.md are made from it.
"""

from copy import copy
from dataclasses import dataclass, field
from typing import Any, Literal

from rlkit.config import idle
from rlkit.config.idle import Idle, if_listed, if_off, if_unset, unless_optimizer
from rlkit.config.rules import (
    CODE,
    COLUMNS,
    COMMAND,
    ENV_CHANGES,
    FLAG,
    GAP,
    INFO_KEY,
    MISSING,
    NORMALIZATION,
    OPTIONS,
    POINTERS,
    POLICIES,
    SELF_PLAY,
    TEXT,
    WRAPPER,
    Rule,
    choice,
    integer,
    level,
    list_of,
    number,
    positive,
    schedule,
)

Auto = Literal["auto"]
Points = tuple[tuple[int, float], ...]
Schedule = str | Points
Level = float | Points

USUAL_COPIES, MOST_ITEMS = 8, 1_000_000
NO_ENV = "none"

ROWS = integer(1, 10**9)
WIDTH = integer(1, 16_384)
LAYERS = list_of(WIDTH, longest=64)
STEPS = integer(1, 10_000)
NAMES = list_of(CODE, longest=64)
INPUTS = list_of(TEXT, longest=64, shortest=1).or_null()
DECAY = number(0, 0.999999)

Normalization = bool | Literal["floats"]

AUTO_KEYS = (
    *("env.normalize_obs", "env.center_reward", "sampler.noise_steps"),
    *("model.fcnet_hiddens", "model.fcnet_activation", "model.layer_norm", "model.log_std_init"),
    *("optimizer.lr", "optimizer.schedule", "optimizer.grad_clip"),
    *("algorithm.gamma", "algorithm.n_step", "algorithm.epsilon", "algorithm.initial_alpha"),
    *("algorithm.gae_lambda", "algorithm.action_noise"),
    *("model.vf_share_layers", "algorithm.entropy_coeff", "sampler.num_envs_per_worker"),
    *("algorithm.train_batch_size", "algorithm.sgd_minibatch_size", "algorithm.num_sgd_iter"),
    "model.conv_filters",
)
"""Those that a run chooses unless the user sets them. Their defaults below are the plain values."""


def key(default: Any, rule: Rule, *cases: Idle) -> Any:
    """It has no effect in these `cases`, or in its section's `IDLE`. Of two, the later is named."""
    return field(default_factory=lambda: copy(default), metadata={"rule": rule, "idle": cases})


@dataclass(frozen=True)
class EnvConfig:
    """The `env` keys: which env is made, and how it is wrapped and normalised."""

    id: str = key("CartPole-v1", CODE)
    """A Gymnasium id, an env that a plugin registered, `module:Class`, `module:factory`, or
    `module:Id-v0` to import a module that registers the id. A class or factory may make a
    PettingZoo env. `external` waits for simulators to call in. With `data.path`, the default is
    `none`."""
    kwargs: dict[str, Any] = key({}, OPTIONS, idle.WITHOUT_ENV)
    """Keyword arguments for the env's constructor."""
    wrappers: tuple[dict[str, Any], ...] = key((), list_of(WRAPPER, longest=64), idle.WITHOUT_ENV)
    """Wrappers from `gymnasium.wrappers` by name, or `module:Class`, the first one innermost."""
    compile: bool | Literal["auto"] = key("auto", FLAG.or_auto())
    """Whether the env's own Python is [compiled](compiled-envs.md) to native code. `auto` does so
    where it can be and the run would gain. With `true`, an env that cannot is an error."""
    compiler: str = key("python", CODE)
    """What compiles it: the built-in one, or a plugin's."""
    observation_space: dict[str, Any] = key({}, OPTIONS)
    """For logs and for `external`, a space such as `{type: Box, shape: [4]}`."""
    action_space: dict[str, Any] = key({}, OPTIONS)
    """The same for actions, such as `{type: Discrete, n: 2}`. For an env that has its own, it keeps
    the policy to a part of that."""
    horizon: int | None = key(None, ROWS.or_null())
    """Truncate episodes after this many steps, in place of the registered time limit. Longer
    episodes in logs are cut into pieces."""
    normalize_obs: Normalization = key(False, NORMALIZATION)
    """Standardise observations by their running mean and deviation, and clip them at 10. `floats`
    does so only for Boxes of floats, and keeps ids, flags and categories as they are."""
    normalize_reward: bool = key(True, FLAG)
    """Divide rewards by the running deviation of the discounted return, or by a tenth of the
    largest reward if that is more. Logged returns stay raw."""
    center_reward: bool = key(False, FLAG, if_off("env.normalize_reward"))
    """Before that, remove an offset: if none of the first 1,000 steps terminates, and their mean
    reward is over 10 deviations from 0. The best policy stays the same."""
    clip_reward: float | None = key(None, positive(1e15).or_null())
    """Learn from rewards that are clipped to +/- this. Logged returns stay raw."""
    info_keys: tuple[str, ...] = key((), list_of(INFO_KEY, longest=64))
    """Numbers to take from each step's info. `cost` gives the column `info.cost`, and the metric
    `episode/cost`, the mean of episodes' sums. `a.b` also finds `info['a']['b']`."""
    detect_masks: bool = key(True, FLAG, idle.WITHOUT_ENV)
    """Use action masks that one agent gets in `info['action_mask']`, or that the copies inside a
    vector env offer. To look for them, the plan resets an env of its own once."""
    max_items: int = key(4096, integer(1, MOST_ITEMS), idle.FIXED_SIZE)
    """The most items, nodes, edges or words that one part of an observation may have."""
    vectorize: str = key("copies", choice("copies", "native", "tensor"), idle.WITHOUT_ENV)
    """`copies` steps separate envs one by one. `native` uses the env's own batched version, and
    `tensor` a batched env on torch tensors, such as a GPU simulator."""

    @property
    def is_batched(self) -> bool:
        return self.vectorize != "copies"


@dataclass(frozen=True)
class DataConfig:
    """The `data` keys: logs to learn from, and logs to write."""

    IDLE = idle.NO_LOGS

    path: str | None = key(None, TEXT.or_null())
    """Logs to learn from: a CSV or Parquet file, a folder of them, or a Minari dataset's id or
    folder. For `command=predict`: the new rows."""
    columns: dict[str, Any] = key({}, COLUMNS)
    """Which columns hold `obs`, `action`, `reward`, `episode`, `time`, `step`, `terminated`,
    `truncated` and `propensity`, where they have other names. `obs`, `action` and `episode` take
    lists, and `null` ignores an optional column that has the usual name."""
    one_step: bool | Auto = key("auto", FLAG.or_auto())
    """Whether each row is a decision of its own, with no bearing on the next. `auto` goes by the
    columns, and refuses a file in which nothing says."""
    time_format: str | None = key(None, TEXT.or_null(), idle.ONE_STEP)
    """How times are written, in `strftime` codes such as `%d.%m.%Y`, unless in ISO 8601."""
    max_gap: float | str = key("auto", GAP.or_auto(), idle.ONE_STEP)
    """Rows that are further apart in time are not successive, and their episode is cut there.
    `auto` is 1.5 times the usual interval, and `any` never cuts."""
    ends: str = key("auto", choice("auto", "truncated", "terminated"), idle.ONE_STEP)
    """How an episode ends whose last row has no flag. `auto` is `truncated`, and refuses logs in
    which that would lose the rewards."""
    missing: float | str | dict[str, float | str] = key("error", MISSING)
    """What an empty cell means: an `error`, a `cut` of the episode at that row, the `previous`
    value, or a number. A mapping says it for each column, and may name a category."""
    categorical: tuple[str, ...] = key((), list_of(TEXT, longest=4096))
    """Columns that hold categories, though they have numbers."""
    numeric: tuple[str, ...] = key((), list_of(TEXT, longest=4096))
    """Columns that hold amounts, though they have units such as `%`, or only a few values."""
    separator: str = key("auto", choice("auto", "comma", "semicolon", "tab", "pipe"))
    """What separates the values in a CSV file. `auto` is `tab` for `.tsv`, and else `comma`."""
    decimal: str = key("point", choice("point", "comma"))
    """Its decimal mark."""
    thousands: str | None = key(None, choice("comma", "point", "space", "apostrophe").or_null())
    """What groups the digits of its numbers."""
    encoding: str = key("utf-8", TEXT)
    """Its encoding, such as `utf-16` or `cp1252`."""
    skip_rows: int = key(0, integer(0, 10**6))
    """How many lines come before its header."""
    share: float | Auto = key("auto", number(0, 1).or_auto())
    """The share of each draw that comes from the logs. At 1 no env is stepped. `auto` is 0.5 when
    an env is stepped too, as it is with `init_from` or an online algorithm."""
    holdout: float = key(0.2, number(0, 0.9))
    """The share of the episodes that is kept for estimates, and not trained on."""
    record: str | None = key(None, TEXT.or_null())
    """Write the steps of this run, evaluation or server to a new `.csv` file, or to a folder of
    Parquet files."""

    @property
    def is_only_source(self) -> bool:
        """Whether the run learns from logs alone. It is known once the job has settled `share`."""
        return self.path is not None and self.share == 1


@dataclass(frozen=True)
class EstimateConfig:
    """The `estimate` keys: off-policy evaluation on held-out logs."""

    IDLE = idle.OWN_EPISODES

    every_iterations: int | None = key(10, integer(1, 10**12).or_null())
    """Estimate the return this often while learning from logs alone, and at the end."""
    gamma: float | Auto = key("auto", number(0, 1).or_auto())
    """The discount of estimated returns. `auto` is 1 for episodes of up to 250 steps, and otherwise
    0.995."""


@dataclass(frozen=True)
class SamplerConfig:
    """The `sampler` keys: env copies, workers and exploration noise."""

    IDLE = idle.LOGS_ALONE

    num_workers: int | Auto | None = key(None, integer(0, 4096).or_auto().or_null())
    """Processes that step envs. With 0, the training process does. With `auto` it shares
    `num_envs_per_worker` copies with as many workers as the env's speed makes worthwhile. An env
    that mostly waits gets a worker for each copy. If null, it is `auto` for an installed env where
    that pays and changes no result, and otherwise 0."""
    backend: str = key("processes", choice("processes", "ray"))
    """With `ray` the workers, at least one, are Ray actors that also run the policy."""
    address: str | None = key(None, TEXT.or_null())
    """The Ray cluster to join, which implies `backend=ray`. If null, Ray is started here."""
    num_envs_per_worker: int | Auto = key("auto", integer(1, 65_536).or_auto())
    """Env copies per worker. `auto` is 8, more for a [large budget](defaults.md#batches), and
    fewer where whole episodes would inflate a batch."""
    rollout_fragment_length: int | Auto = key("auto", ROWS.or_auto())
    """The longest trajectory that advantages are computed over. `auto` is one copy's share of the
    batch. It never changes the size of a batch. With replay: each copy's new steps between updates,
    where `auto` is 1."""
    noise_steps: Level = key(1.0, level(1e9), idle.CUSTOM_DISTRIBUTION)
    """An env copy keeps the random numbers behind its actions for this many steps, or until its
    episode ends. Noise that lasts gets further than noise that averages out."""
    overlap: bool = key(False, FLAG)
    """Sample the next batch while this one trains, with weights one version old."""
    timeout_s: float | None = key(300.0, positive(1e6).or_null(), idle.NO_WORKERS)
    """Replace a worker that takes longer than this over one step of its copies, or on Ray over its
    share of a batch. Starting up is given at least 120 s."""
    on_env_error: str = key("raise", choice("raise", "replace"), idle.ONE_OBJECT)
    """Whether an exception in an env ends the run, or has the env replaced like one that died."""
    max_restarts: int = key(
        10, integer(0, 10**6), idle.NO_WORKERS.provided("sampler.on_env_error", "raise")
    )
    """How many workers or envs may be replaced before the run gives up."""

    @property
    def asked_workers(self) -> int:
        """The number that multiplies the copies."""
        return 0 if self.num_workers == "auto" else self.num_workers or 0

    @property
    def most_envs_per_worker(self) -> int:
        return USUAL_COPIES if self.num_envs_per_worker == "auto" else self.num_envs_per_worker

    @property
    def on_ray(self) -> bool:
        return self.backend == "ray" or self.address is not None


@dataclass(frozen=True)
class BatchModeConfig:
    """The `batch_mode` keys: how a batch is cut from the envs' episodes."""

    IDLE = idle.LOGS_ALONE

    name: str = key(
        "truncate_episodes", choice("truncate_episodes", "complete_episodes", "first_ready")
    )
    """Batches of exactly `train_batch_size` rows in equal shares, of whole episodes, or of exactly
    that many rows from whichever copies answer first."""
    max_batch_size: int | Auto = key("auto", ROWS.or_auto(), idle.FIXED_BATCH)
    """With `complete_episodes`, the run ends if a batch needs more rows than this. `auto` is B + N
    * horizon, or max(20 * B, 100,000) where no horizon is known."""


@dataclass(frozen=True)
class ModelConfig:
    """The `model` keys: the networks' architecture."""

    encoder: str = key("auto", choice("auto", "mlp", "cnn"), idle.CUSTOM_MODEL)
    """The built-in encoder. `auto` is `cnn` if any part of the observation is an image. In a
    turn-based game, a board of under 64 cells is one only for `cnn` or a custom model."""
    fcnet_hiddens: tuple[int, ...] = key((64, 64), LAYERS, idle.NO_ENCODER_LAYERS)
    """Widths of the encoder's dense layers, which follow any convolutions."""
    fcnet_activation: str = key(
        "tanh", choice("tanh", "relu", "elu", "silu", "linear"), idle.NO_DENSE_LAYERS
    )
    """The activation after each dense layer."""
    layer_norm: bool = key(False, FLAG, idle.NO_DENSE_LAYERS)
    """Normalise each dense layer's output before its activation."""
    conv_filters: tuple[tuple[int, ...], ...] | Auto = key(
        "auto",
        list_of(list_of(WIDTH, longest=4, shortest=3), longest=64).or_auto(),
        idle.NO_CNN,
        idle.CUSTOM_MODEL,
    )
    """`[channels, kernel, stride]` of each convolution, which ReLU follows. A fourth number pads it
    with zeros. `auto` is `[[32,8,4],[64,4,2],[64,3,1]]` from 36 pixels a side, and `[[16,3,1]]`
    below that. The [defaults](defaults.md#images) pad one that would stop short of the edge."""
    image_channels: str = key("auto", choice("auto", "first", "last"), idle.NO_CHANNELS)
    """Where the env's images have their channels. `auto` takes the shorter end, or the last."""
    convolve_stacks: bool = key(True, FLAG)
    """The built-in CNN takes an array with four axes for a stack of images, frames first."""
    frame_stack: int = key(1, integer(1, 1000), idle.WHOLE_MODEL)
    """Give the encoder this many of the latest observations, oldest first."""
    policy_inputs: tuple[str, ...] | None = key(None, INPUTS)
    """The keys of a Dict observation that the policy reads. If null, all of them."""
    value_inputs: tuple[str, ...] | None = key(None, INPUTS, idle.ONE_NETWORK)
    """The same for the value function, or for the critics."""
    item_encoder: str = key("pooling", choice("pooling", "attention"), idle.NO_SEQUENCE)
    """How a Sequence is read: each item on its own, or with attention to the others."""
    item_width: int = key(64, WIDTH, idle.NO_ITEMS)
    """The width of the features of each item, node or word."""
    item_layers: int = key(2, integer(1, 64), idle.NO_ITEM_LAYERS)
    """Layers for each item, or for a Graph rounds of message passing."""
    points_at: str | dict[str, str] | None = key(None, POINTERS.or_null())
    """The key of the Sequence or Graph whose items a Discrete action chooses among. For a Dict or
    Tuple action, a mapping from its keys to such keys."""
    action_order: tuple[str, ...] | None = key(None, INPUTS)
    """Choose the parts of a Dict or Tuple action in this order, each given the earlier ones. With
    `points_at` or nested masks, null is the space's own order."""
    post_fcnet_hiddens: tuple[int, ...] = key((), LAYERS, idle.NO_LATER_LAYERS)
    """Widths of dense layers between the memory (or the encoder) and the heads."""
    vf_share_layers: bool = key(False, FLAG, idle.WHOLE_MODEL, idle.OWN_HEADS)
    """The value function shares everything but its head with the policy."""
    vf_share_memory: bool = key(False, FLAG, idle.NO_MEMORY_TO_SHARE, idle.OWN_HEADS)
    """It shares the encoder and the memory, and has its own layers after them."""
    log_std_init: float = key(
        0.0,
        number(-20, 5),
        idle.CUSTOM_DISTRIBUTION,
        idle.DISCRETE,
        idle.WHOLE_MODEL,
        idle.OWN_HEADS.provided("model.use_sde", False),
    )
    """Starting log standard deviation of Box actions, which is learned."""
    use_sde: bool = key(False, FLAG)
    """Make the noise on Box actions a random linear function of the policy's last features (gSDE),
    which is sampled again every `sampler.noise_steps`."""
    custom_model: str | None = key(None, CODE.or_null())
    """An encoder or a whole model that a plugin registered, or `module:Class`."""
    custom_model_config: dict[str, Any] = key({}, OPTIONS, if_unset("model.custom_model"))
    """Keyword arguments for that model."""
    distribution: str | None = key(None, CODE.or_null())
    """The action distribution of an actor-critic: `categorical`, `gaussian`, `beta`, one that a
    plugin registered, or `module:Class`. If null, the action space's standard one."""
    memory: str | None = key(None, CODE.or_null())
    """Put this after the encoder: `hybrid`, `lstm`, `attention`, `gru`, one that a plugin
    registered, or `module:Class`."""
    memory_config: dict[str, Any] = key({}, OPTIONS, idle.NO_MEMORY_OPTIONS)
    """Keyword arguments for that memory."""
    max_seq_len: int = key(20, STEPS, idle.NO_MEMORY)
    """Models with memory train on chunks of this many steps."""
    burn_in: int | Auto = key("auto", integer(0, 10_000).or_auto(), idle.NO_MEMORY, idle.NO_REPLAY)
    """With replay: steps before each chunk that only refresh its stored state. `auto` is
    `max_seq_len`."""
    use_lstm: bool = key(False, FLAG)
    """Put an LSTM after the encoder."""
    lstm_cell_size: int = key(64, WIDTH, idle.NO_LSTM, idle.MEMORY_WITH_OPTIONS)
    """Its width."""
    lstm_use_prev_action: bool = key(False, FLAG, idle.NO_LSTM)
    """Also feed it, or a `model.memory`, the previous action."""
    lstm_use_prev_reward: bool = key(False, FLAG, idle.NO_LSTM)
    """The same for the previous raw reward."""
    use_attention: bool = key(False, FLAG)
    """Put a gated Transformer-XL after the encoder."""
    attention_num_transformer_units: int = key(1, integer(1, 64), idle.NO_ATTENTION)
    """Its layers."""
    attention_dim: int = key(64, WIDTH, idle.NO_ATTENTION)
    """The width between its layers."""
    attention_num_heads: int = key(1, integer(1, 256), idle.NO_ATTENTION)
    """Attention heads in each layer."""
    attention_head_dim: int = key(32, WIDTH, idle.NO_ATTENTION)
    """The width of each head."""
    attention_position_wise_mlp_dim: int = key(32, WIDTH, idle.NO_ATTENTION)
    """The hidden width of each layer's MLP."""
    attention_init_gru_gate_bias: float = key(2.0, number(0, 100), idle.NO_ATTENTION)
    """The higher, the closer each layer starts to the identity."""
    attention_memory_training: int = key(50, STEPS, idle.NO_ATTENTION)
    """How many steps back each layer sees."""
    attention_memory_inference: int | Auto = key("auto", STEPS.or_auto(), idle.NO_ATTENTION)
    """Follows `attention_memory_training`, and may not differ from it."""
    attention_use_n_prev_actions: int = key(0, integer(0, 1000), idle.NO_ATTENTION)
    """Also feed it this many previous actions."""
    attention_use_n_prev_rewards: int = key(0, integer(0, 1000), idle.NO_ATTENTION)
    """Also feed it this many previous raw rewards."""

    @property
    def has_memory(self) -> bool:
        return self.memory_name is not None

    @property
    def memory_name(self) -> str | None:
        return "lstm" if self.use_lstm else "attention" if self.use_attention else self.memory

    @property
    def memory_takes_options(self) -> bool:
        return self.has_memory and not (self.use_lstm or self.use_attention)

    @property
    def memory_setting(self) -> str:
        """The key that asks for the memory, as an error names it."""
        is_a_flag = self.memory is None
        return f"model.use_{self.memory_name}=true" if is_a_flag else f"model.memory={self.memory}"

    @property
    def shares_trunk(self) -> bool:
        """Whether one encoder and memory serve both heads."""
        return self.vf_share_layers or (self.vf_share_memory and self.has_memory)

    @property
    def past_steps(self) -> tuple[int, int]:
        """How many previous actions and rewards the memory is fed."""
        if self.use_attention:
            return self.attention_use_n_prev_actions, self.attention_use_n_prev_rewards
        is_fed = int(self.has_memory)
        return is_fed * self.lstm_use_prev_action, is_fed * self.lstm_use_prev_reward


@dataclass(frozen=True)
class OptimizerConfig:
    """The `optimizer` keys: the optimiser and its learning rate."""

    IDLE = idle.FROZEN

    name: str = key("adam", CODE)
    """`adam`, `adamw`, `sgd` or `rmsprop` as `torch.optim` defines them, one that a plugin
    registered, or any optimizer as `module:Class`."""
    custom_config: dict[str, Any] = key({}, OPTIONS, idle.BUILT_IN_OPTIMIZER)
    """Keyword arguments for such an optimizer."""
    lr: float = key(5e-4, positive(10), if_listed("optimizer.schedule", "rates"))
    """Learning rate."""
    critic_lr: float | None = key(None, positive(10).or_null())
    """The rate of the value function's own layers, or of the critics. It follows the schedule in
    proportion. If null, `lr`."""
    schedule: Schedule = key("constant", schedule(10, "adaptive_kl"))
    """How the learning rate changes. `adaptive_kl` divides it by 1.5 before an update whose KL is
    above twice `algorithm.kl_target`, and multiplies it below half, from 1e-5 to 1e-2."""
    grad_clip: float | None = key(0.5, positive(1e9).or_null())
    """Largest norm of the whole gradient; null turns clipping off."""
    weight_decay: float = key(0.0, number(0, 10))
    """Decoupled from the gradient for `adamw`, added to it for the others."""
    eps: float = key(1e-5, positive(1), *unless_optimizer("adam", "adamw", "rmsprop"))
    """Added to the denominator, in all but `sgd`."""
    beta1: float = key(0.9, DECAY, *unless_optimizer("adam", "adamw"))
    """Decay of the mean gradient, in `adam` and `adamw`."""
    beta2: float = key(0.999, DECAY, *unless_optimizer("adam", "adamw"))
    """Decay of the mean squared gradient, in `adam` and `adamw`."""
    momentum: float = key(0.0, DECAY, *unless_optimizer("sgd", "rmsprop"))
    """Momentum, in `sgd` and `rmsprop`."""
    alpha: float = key(0.99, DECAY, *unless_optimizer("rmsprop"))
    """Decay of the mean squared gradient, in `rmsprop`."""

    @property
    def options(self) -> dict[str, Any]:
        """What any other optimizer is called with."""
        decay = {"weight_decay": self.weight_decay} if self.weight_decay else {}
        return {"lr": self.lr} | decay | self.custom_config

    @property
    def critic_factor(self) -> float:
        """The critics' rate as a multiple of the policy's. A list of rates counts as its peak."""
        listed = () if isinstance(self.schedule, str) else self.schedule
        peak = max((rate for _, rate in listed), default=0) or self.lr
        return (self.critic_lr or peak) / peak

    @property
    def is_built_in(self) -> bool:
        """Whether rlkit has a version of its own, which can be recorded."""
        return self.name in ("adam", "adamw", "sgd", "rmsprop")


@dataclass(frozen=True)
class AlgorithmConfig:
    """The `algorithm` keys: those that algorithms share, and those that one declares."""

    name: str = key("ppo", CODE)
    """A [built-in one](algorithms.md), one that a plugin registered, or `module:name`."""
    custom_config: dict[str, Any] = key({}, OPTIONS, idle.NO_ALGORITHM_OPTIONS)
    """Keyword arguments for a plugin's algorithm."""
    train_batch_size: int = key(2048, ROWS)
    """Steps per iteration, over all copies. With replay: steps in one draw."""
    sgd_minibatch_size: int | Auto = key("auto", ROWS.or_auto())
    """Rows per update. `auto` is 128, more for a [large budget](defaults.md#batches), and never
    more than the batch."""
    num_sgd_iter: int = key(10, integer(1, 10_000))
    """Epochs over each batch."""
    shuffle_sequences: bool = key(True, FLAG)
    """Take a new order of rows, or of chunks, for every epoch."""
    last_minibatch: str = key("keep", choice("keep", "balance", "drop"))
    """When the minibatch size does not divide the batch: train on the smaller last one, even out
    the sizes, or leave it out."""
    gamma: float = key(0.99, number(0, 1))
    """Discount factor."""
    gae_lambda: float = key(0.95, number(0, 1))
    """From one-step advantages at 0 to Monte Carlo ones at 1."""
    advantage_estimator: str = key("gae", CODE)
    """`gae`, an estimator that a plugin registered, or `module:function`."""
    normalize_advantages: bool = key(True, FLAG)
    """Standardise advantages over the whole batch."""
    clip_param: float = key(0.2, positive(1e9))
    """The probability ratio is clipped to 1 +/- this."""
    vf_loss_coeff: float = key(0.5, number(0, 1e6))
    """Weight of the value loss, a squared error with no factor 1/2."""
    vf_clip_range: float | None = key(None, positive(1e9).or_null())
    """Clip the change in each predicted value since sampling to +/- this, in the value loss."""
    vf_loss_cap: float | None = key(None, positive(1e15).or_null())
    """Cap each row's squared error at this, as RLlib does."""
    entropy_coeff: float = key(
        0.0, number(0, 1e6), if_listed("algorithm.entropy_schedule", "weights")
    )
    """Weight of the entropy bonus."""
    entropy_schedule: Schedule = key("constant", schedule(1e6), idle.NO_ENTROPY)
    """How that weight changes."""
    kl_coeff: float = key(0.0, number(0, 1e6))
    """Starting weight of the adaptive KL penalty; 0 turns it off."""
    kl_target: float = key(0.01, positive(1e6), idle.NO_KL)
    """After each iteration the penalty grows by half if the KL is above twice this, and halves if
    it is below half of this. `optimizer.schedule=adaptive_kl` aims at it too."""
    target_kl: float | None = key(None, positive(1e6).or_null(), idle.ONE_EPOCH)
    """Skip an iteration's remaining epochs once an epoch's mean KL is above this."""
    num_steps_sampled_before_learning_starts: int = key(1000, integer(0, 10**15), idle.LOGS_ALONE)
    """With replay: env steps that come before the first update."""
    replay_ratio: float | Auto = key("auto", positive(1e6).or_auto(), idle.LOGS_ALONE)
    """Steps trained per step sampled. `auto` is one update after each round of sampling."""
    buffer_size: int = key(100_000, ROWS, idle.LOGS_ALONE)
    """Steps that the replay buffer holds, over all copies."""
    steps_per_iteration: int = key(1000, ROWS)
    """With replay: an iteration is whole rounds, with at least this many env steps. With logs alone
    it is this many updates."""
    n_step: int = key(1, integer(1, 1000))
    """Rewards to add up before bootstrapping."""
    prioritized_replay: bool = key(False, FLAG)
    """Draw steps with large TD errors more often."""
    prioritized_replay_alpha: float = key(0.6, number(0, 1), if_off("algorithm.prioritized_replay"))
    """A step is drawn in proportion to its TD error to this power."""
    prioritized_replay_beta: Level = key(0.4, level(1), if_off("algorithm.prioritized_replay"))
    """How far importance weights undo that preference: not at all at 0."""
    hindsight: str | None = key(None, choice("future", "final", "episode").or_null())
    """Give drawn steps a goal that their episode achieved: later, at its end, or at any time."""
    hindsight_goals: float = key(4.0, positive(1e6), if_unset("algorithm.hindsight"))
    """Steps that are relabelled for each one that keeps its goal."""
    epsilon: Level = key(((0, 1.0), (10_000, 0.05)), level(1), idle.LOGS_ALONE)
    """In DQN and PQN, the share of actions that are random."""
    double_q: bool = key(True, FLAG)
    """The online network picks the action that the target values."""
    dueling: bool = key(True, FLAG)
    """Separate heads for a state's value and its advantages."""
    target_update_interval: int = key(100, ROWS)
    """In DQN, updates between copies to the target network."""
    tau: float = key(0.005, positive(1))
    """How far target networks move after each update."""
    initial_alpha: float = key(1.0, positive(1e6))
    """In SAC, the starting temperature."""
    target_entropy: float | Auto = key("auto", number(-1e6, 1e6).or_auto())
    """The entropy that it is tuned towards, of actions scaled to [-1, 1]. `auto` is minus their
    dimensions, and for Discrete actions half of the largest possible."""
    action_noise: Level = key(0.1, level(100), idle.LOGS_ALONE)
    """Deviation of the noise on a deterministic policy's actions in [-1, 1]."""
    declared: dict[str, Any] = field(default_factory=dict)
    """The values of the keys that the algorithm declares itself, which are attributes too."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self.__dict__["declared"][name]
        except KeyError:
            raise AttributeError(f"There is no key algorithm.{name}.") from None


@dataclass(frozen=True)
class SelfPlay:
    """The `multi_agent.self_play` keys: the pool of past policies."""

    enabled: bool = False
    pool_size: int = 20
    snapshot_every: int = 20_000
    current: float = 0.2
    uniform: float = 0.4
    prioritized: float = 0.4


@dataclass(frozen=True)
class MultiAgentConfig:
    """The `multi_agent` keys: the policies, and which agents each controls."""

    IDLE = idle.ONE_AGENT

    policies: dict[str, Any] = key({}, POLICIES)
    """Policies by name. `agents` is a name or a pattern such as `red_*`, or a list of them.
    `checkpoint` gives the starting weights, and `frozen: true` keeps them. `model`, `optimizer`,
    `algorithm`, `normalize_obs` and `critic` change those for it alone. With `player`, it is
    `random` or a `module:function`."""
    self_play: dict[str, Any] = key({}, SELF_PLAY)
    """With `enabled: true`, one policy plays its own snapshots. The [options](games.md#self-play)
    are `pool_size`, `snapshot_every`, `current`, `uniform` and `prioritized`."""
    sharing: str = key("shared", choice("shared", "separate"), idle.SELF_PLAY)
    """For all other agents: one policy for those with equal spaces, or one for each agent."""
    critic: str = key("independent", choice("independent", "central"))
    """A `central` value function also sees the env's `state()`, or else all the agents'
    observations. With PPO that is MAPPO."""

    @property
    def league(self) -> SelfPlay:
        """`self_play`, with its defaults."""
        return SelfPlay(**self.self_play)


@dataclass(frozen=True)
class StopConfig:
    """The `stop` keys. A run ends at the first condition that it meets."""

    timesteps_total: int | Auto | None = key("auto", integer(1, 10**15).or_auto().or_null())
    """Env steps. `auto` is 1,000,000 if no other stop key is set, and no limit otherwise."""
    updates: int | None = key(None, integer(1, 10**15).or_null())
    """With logs alone, the number of updates. It is 30,000 if no other stop key is set."""
    iterations: int | None = key(None, integer(1, 10**12).or_null())
    """Iterations."""
    episode_return_mean: float | None = key(None, number().or_null())
    """Stop once `episode/return_mean` is at least this."""
    seconds: float | None = key(None, positive(1e9).or_null())
    """Seconds of training, checked after each iteration. With no limit on steps or iterations,
    schedules decay over them."""
    patience: int | None = key(None, integer(1, 10**12).or_null())
    """Stop after this many values of `checkpoints.best_by` in a row without a new best."""


@dataclass(frozen=True)
class EvaluationConfig:
    """The `evaluation` keys: episodes that are played apart from training."""

    every_iterations: int | None = key(None, integer(1, 10**12).or_null())
    """Evaluate this often while training, and at the end."""
    env: dict[str, Any] = key({}, ENV_CHANGES, idle.NO_EVALUATION)
    """Where its env differs: `id` and `wrappers` replace the training env's, and `kwargs` are
    merged over them."""
    opponent: str = key("random", CODE, idle.NO_SELF_PLAY, idle.NO_EVALUATION)
    """In self-play, whom it plays: also a `module:function`."""
    episodes: int = key(10, integer(1, 10**6), idle.NO_EVALUATION)
    """Episodes per evaluation."""
    deterministic: bool = key(
        True,
        FLAG,
        idle.NO_EVALUATION.provided(
            "data.is_only_source", False, "the run has episodes of its own"
        ),
    )
    """Take the likeliest action instead of sampling."""
    num_envs: int = key(8, integer(1, 65_536), idle.BORROWED_COPIES, idle.NO_EVALUATION)
    """Env copies that share those episodes."""
    max_steps: int = key(100_000, ROWS, idle.NO_EVALUATION)
    """An episode that runs this long is an error."""
    video: str | None = key(None, TEXT.or_null(), idle.OTHER_COMMAND)
    """For `command=evaluate`: film the first episode to this .mp4 or .gif."""


@dataclass(frozen=True)
class InspectConfig:
    """The `inspect` keys: what `command=inspect` plays."""

    IDLE = idle.OTHER_COMMAND

    steps: int | Auto = key("auto", integer(1, 10**12).or_auto())
    """About how many env steps to play in all. `auto` is 400,000, or 40,000 with images, sets,
    graphs or text, and grows with `inspect.episodes`."""
    episodes: int | Auto = key("auto", integer(10, 10**5).or_auto())
    """Episodes under each disturbance. `auto` is 10 to 50, as `inspect.steps` allows."""
    size: float = key(0.1, positive(100))
    """Noise and offsets, as a share of each sensor's standard deviation."""
    video: bool = key(True, FLAG)
    """Film the best, the median and the worst episode."""


@dataclass(frozen=True)
class TournamentConfig:
    """The `tournament` keys: the players and games of `command=tournament`."""

    IDLE = idle.OTHER_COMMAND

    players: tuple[str, ...] = key((), NAMES)
    """Each is `random`, a `module:function`, a run or a checkpoint file."""
    games: int = key(100, integer(1, 10**6))
    """Games for each pair of players, from each seat."""
    deterministic: bool = key(False, FLAG)
    """Take the likeliest action instead of sampling."""


@dataclass(frozen=True)
class CheckpointConfig:
    """The `checkpoints` keys: when checkpoints are written, and which are kept."""

    every_seconds: float | None = key(60.0, positive(1e9).or_null())
    """Write a checkpoint after this much training."""
    every_iterations: int | None = key(None, integer(1, 10**12).or_null())
    """Write one after this many iterations too."""
    keep: int = key(3, integer(2, 10**9))
    """How many of the newest to keep, besides the best."""
    best_by: str = key("episode/return_mean", TEXT)
    """The metric that chooses `best.pt`."""
    best_mode: str = key("max", choice("max", "min"))
    """Whether higher or lower is better."""


@dataclass(frozen=True)
class TrackingConfig:
    """The `tracking` keys: where MLflow records the run."""

    enabled: bool = key(True, FLAG)
    """Track the run in MLflow."""
    uri: str | None = key(None, TEXT.or_null(), if_off("tracking.enabled"))
    """An MLflow server or database. If null, `MLFLOW_TRACKING_URI`, and failing that
    `outputs/mlflow.db` below the working directory."""
    experiment: str = key("rlkit", TEXT, if_off("tracking.enabled"))
    """The MLflow experiment."""
    run_name: str | None = key(None, TEXT.or_null(), if_off("tracking.enabled"))
    """If null, the env, the settings given and the seed. A sweep adds what varies."""
    log_model: bool = key(False, FLAG, if_off("tracking.enabled"))
    """Log each final policy as an MLflow model."""


@dataclass(frozen=True)
class Config:
    """A run's whole config, checked and immutable."""

    command: str = key("train", COMMAND)
    """What to do. `--help` shows the built-in commands, and plugins can add more."""
    command_config: dict[str, Any] = key({}, OPTIONS)
    """Keyword arguments for that command."""
    resume: str | None = key(None, TEXT.or_null())
    """The directory of a run or a sweep to go on with, as it was set up."""
    auto_resume: bool = key(False, FLAG)
    """If the run's directory already holds a run, go on with it. For requeued jobs."""
    resume_without_calls: bool = key(False, FLAG)
    """Resume without the calls of the envs that the checkpoint could not hold."""
    init_from: str | None = key(None, TEXT.or_null())
    """A run directory, a checkpoint file or a Stable-Baselines3 `.zip` whose weights a new run
    starts from."""
    init_strict: bool = key(True, FLAG, if_unset("init_from"))
    """Refuse it unless all of it fits. Otherwise load what does, and list the rest."""
    trust_code: bool = key(False, FLAG)
    """Let a run or a checkpoint that somebody else made name code to import, or a server to
    contact."""
    checkpoint: str | None = key(None, TEXT.or_null(), idle.OTHER_COMMAND)
    """For `evaluate`, `inspect`, `estimate`, `predict`, `export` and `serve`: a run directory, or a
    checkpoint file. For `tournament`: one that enters with its snapshots. For `rerun` and
    `diagnose`: a run."""
    policy: str | None = key(None, TEXT.or_null(), idle.OTHER_COMMAND)
    """For `inspect`, `predict` and `export`: one of several policies, or one of its agents."""
    runs: str | None = key(None, TEXT.or_null(), idle.OTHER_COMMAND)
    """For `report`, `ui` and `sync`: a directory that holds runs."""
    file: str | None = key(None, TEXT.or_null(), idle.OTHER_COMMAND)
    """For the importers: the file to read."""
    entry: str | None = key(None, TEXT.or_null(), idle.OTHER_COMMAND)
    """Which of that file's experiments, or for `import_sb3` which env."""
    out: str | None = key(None, TEXT.or_null(), idle.OTHER_COMMAND)
    """For `inspect`, `predict`, `export` and the importers: the file to write."""
    import_strict: bool = key(True, FLAG, idle.OTHER_COMMAND)
    """For the importers: refuse a setting that changes what is learned and has no equivalent.
    Otherwise list it."""
    port: int = key(5000, integer(1, 65_535), idle.OTHER_COMMAND)
    """For `ui` and `serve`: the port to listen on."""
    objective: str = key("episode/return_mean", TEXT)
    """The metric whose last value a search optimises, and that a report compares."""
    score_ranges: dict[str, Any] = key({}, OPTIONS, idle.OTHER_COMMAND)
    """For `report`: `[worst, best]` under each env's name, the scores that count as 0 and 1."""
    seed: int = key(0, integer(0, 2**32 - 1))
    """Seeds the envs, weights, actions and shuffling, and the global generators of `random`, NumPy
    and torch."""
    device: str = key("auto", TEXT)
    """`cpu`, `cuda` or `cuda:N`. `auto` times both, and takes the faster."""
    precision: str = key("float32", choice("float32", "bf16"))
    """With `bf16`, encoders and whole models multiply in bfloat16. Memories, heads, losses, weights
    and the optimizer stay in float32."""
    num_learners: int = key(1, integer(1, 1024))
    """Processes that share each minibatch, with a GPU each if on CUDA."""
    num_threads: int | Auto = key("auto", integer(1, 1024).or_auto())
    """CPU threads. `auto` lets native code use up to 8 cores where that pays. For eager torch it is
    1, or every core with images or when weights times minibatch rows reach 1e8."""
    fast_path: bool = key(True, FLAG)
    """Run steps as native code on a CPU, and as CUDA graphs on a GPU."""
    compile: bool = key(False, FLAG)
    """On a GPU, fuse the step's operations with `torch.compile`."""
    count_steps_by: str = key("env_steps", choice("env_steps", "agent_steps"), idle.ONE_AGENT)
    """With several agents, what `algorithm.train_batch_size` counts."""
    auto_defaults: bool = key(True, FLAG)
    """[Choose](defaults.md) the keys that are left at `auto` for the env and the budget. Otherwise
    they have the plain values in brackets."""
    chosen: dict[str, Any] = key({}, OPTIONS)
    """In a run's saved config: what was chosen for it."""
    presets: dict[str, Any] = key({}, OPTIONS)
    """In a run's saved config: the presets and the experiment that it was given."""
    strict: bool = key(False, FLAG)
    """Turn each of the plan's notices into an error."""
    quiet: bool = key(False, FLAG)
    """Print only notices, warnings and errors while training."""
    plugins: tuple[str, ...] = key((), NAMES)
    """Python files or modules to load as plugins, besides the installed ones."""
    callbacks: tuple[str, ...] = key((), NAMES)
    """Callbacks to run, in this order: registered names, or `module:Class`."""
    callback_config: dict[str, Any] = key({}, OPTIONS)
    """Keyword arguments for each callback, under its name or its class's."""
    env: EnvConfig = field(default_factory=EnvConfig)
    data: DataConfig = field(default_factory=DataConfig)
    sampler: SamplerConfig = field(default_factory=SamplerConfig)
    batch_mode: BatchModeConfig = field(default_factory=BatchModeConfig)
    model: ModelConfig = field(default_factory=ModelConfig)
    optimizer: OptimizerConfig = field(default_factory=OptimizerConfig)
    algorithm: AlgorithmConfig = field(default_factory=AlgorithmConfig)
    multi_agent: MultiAgentConfig = field(default_factory=MultiAgentConfig)
    stop: StopConfig = field(default_factory=StopConfig)
    evaluation: EvaluationConfig = field(default_factory=EvaluationConfig)
    estimate: EstimateConfig = field(default_factory=EstimateConfig)
    inspect: InspectConfig = field(default_factory=InspectConfig)
    tournament: TournamentConfig = field(default_factory=TournamentConfig)
    checkpoints: CheckpointConfig = field(default_factory=CheckpointConfig)
    tracking: TrackingConfig = field(default_factory=TrackingConfig)
    unset: tuple[str, ...] = field(default=(), compare=False)
    """Those of `AUTO_KEYS` that have yet to be chosen. Until then they have their plain values."""

    @property
    def subject(self) -> str:
        """What the run learns: its env, or its logs if it has none."""
        return str(self.data.path) if self.env.id == NO_ENV else self.env.id

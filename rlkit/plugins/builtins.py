"""rlkit's own parts, registered as any plugin's are."""

from typing import Any

from rlkit.planning.algorithm import HeadsSpec
from rlkit.plugins.commands import Command
from rlkit.plugins.hookspecs import Register, hookimpl


@hookimpl
def register_models(register: Register) -> None:
    register("mlp", "rlkit.models.encoders:MLP")
    register("cnn", "rlkit.models.encoders:ByParts")
    register("items", "rlkit.models.encoders:ByParts")
    register("td7", "rlkit.algorithms.td7:Encoder")


@hookimpl
def register_memories(register: Register) -> None:
    register("lstm", "rlkit.models.memory:LSTM")
    register("attention", "rlkit.models.attention:Attention")
    register("gru", "rlkit.models.memory:GRU")
    register("hybrid", "rlkit.models.hybrid:Hybrid")


@hookimpl
def register_heads(register: Register) -> None:
    def heads(name: str, kind: str, **supports: Any) -> None:
        register(name, HeadsSpec(f"rlkit.algorithms.heads:{kind}", **supports))

    heads("actor_critic", "ActorCritic", value="head", takes_sde=True, is_standard=True)
    one_choice = {"actions": "discrete", "points": True}
    heads("q", "QValues", value="derived", keys=["dueling"], exploration="epsilon", **one_choice)
    heads("categorical", "Categorical", **one_choice)
    heads("squashed", "SquashedGaussian", actions="bounded", takes_sde=True)
    heads("deterministic", "Deterministic", actions="bounded", exploration="action_noise")


@hookimpl
def register_distributions(register: Register) -> None:
    register("categorical", "rlkit.models.distributions:Categorical")
    register("gaussian", "rlkit.models.distributions:Gaussian")
    register("beta", "rlkit.models.beta:Beta")


@hookimpl
def register_optimizers(register: Register) -> None:
    register("adam", "torch.optim:Adam")
    register("adamw", "torch.optim:AdamW")
    register("sgd", "torch.optim:SGD")
    register("rmsprop", "torch.optim:RMSprop")


@hookimpl
def register_callbacks(register: Register) -> None:
    register("tensorboard", "rlkit.callbacks.tensorboard:TensorBoard")


@hookimpl
def register_envs(register: Register) -> None:
    register("envpool", "rlkit.envs.builtin.envpool:EnvPool")
    register("tensor_cartpole", "rlkit.envs.builtin.tensor_cartpole:TensorCartPole")
    register("bit_flip", "rlkit.envs.builtin.bit_flip:BitFlip")
    register("recall", "rlkit.envs.builtin.memory_tasks:Recall")
    register("cartpole_no_velocity", "rlkit.envs.builtin.memory_tasks:cartpole_no_velocity")


@hookimpl
def register_spaces(register: Register) -> None:
    register("one_of", "rlkit.envs.builtin.one_of:OneOf")


@hookimpl
def register_advantage_estimators(register: Register) -> None:
    register("gae", "rlkit.learning.returns:gae")


@hookimpl
def register_algorithms(register: Register) -> None:
    register("ppo", "rlkit.algorithms.ppo:PPO")
    register("a2c", "rlkit.algorithms.a2c:A2C")
    register("dqn", "rlkit.algorithms.dqn:DQN")
    register("sac", "rlkit.algorithms.sac:SAC")
    register("discrete_sac", "rlkit.algorithms.discrete_sac:DiscreteSAC")
    register("tqc", "rlkit.algorithms.tqc:TQC")
    register("td7", "rlkit.algorithms.td7:TD7")
    register("td3", "rlkit.algorithms.td3:TD3")
    register("pqn", "rlkit.algorithms.pqn:PQN")
    register("appo", "rlkit.algorithms.appo:APPO")
    register("klent", "rlkit.algorithms.klent:KLENT")
    register("bc", "rlkit.algorithms.bc:BehaviourCloning")
    register("iql", "rlkit.algorithms.iql:IQL")
    register("td3bc", "rlkit.algorithms.td3bc:TD3BC")
    register("cql", "rlkit.algorithms.cql:CQL")


@hookimpl
def register_commands(register: Register) -> None:
    def command(name: str, function: str, reads: tuple[str, ...] | None = None) -> None:
        register(name, Command(f"rlkit.cli.{function}", reads))

    of_policies = "checkpoint", "policy", "model.", "evaluation.deterministic"
    of_imports = "file", "entry", "out", "import_strict"
    command("train", "train:train_as_asked")
    command("plan", "plan:show_plan")
    command("explain", "explain:explain")
    command("rerun", "rerun:rerun")
    of_evaluation = "env.", "evaluation.", "model.", "seed", "fast_path", "data.record"
    command("evaluate", "evaluate:evaluate", ("checkpoint", "num_threads", *of_evaluation))
    command(
        "estimate", "estimate:estimate", (*of_policies, "data.", "estimate.gamma", "env.horizon")
    )
    of_rows = "data.", "env.horizon", "seed", "out"
    command("predict", "predict:predict", (*of_policies, *of_rows))
    of_playing = "env.", "evaluation.env", "evaluation.opponent", "evaluation.num_envs", "seed"
    of_pages = "inspect.", "data.", "out", "tracking.uri"
    command("inspect", "inspect:inspect", (*of_policies, *of_playing, *of_pages))
    command("diagnose", "diagnose:diagnose", ("checkpoint",))
    of_games = "checkpoint", "env.", "evaluation.max_steps", "tournament.", "seed"
    command("tournament", "tournament:hold_tournament", of_games)
    command("export", "export:export", (*of_policies, "out"))
    command("report", "report:write_report", ("runs", "objective", "score_ranges", "tracking.uri"))
    command("ui", "ui:open_ui", ("runs", "port", "tracking.uri", "tracking.experiment"))
    command("sync", "sync:sync_runs", ("runs", "tracking."))
    command("plugins", "plugins:list_plugins", ())
    command("import_rllib", "imports:import_rllib", of_imports)
    command("import_sb3", "imports:import_sb3", (*of_imports, "algorithm.name"))

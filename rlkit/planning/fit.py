"""The combinations of algorithm, model and env that are refused."""

from collections.abc import Sequence

from rlkit.config.keys import DEFAULTS, value_of
from rlkit.config.policies import own_values
from rlkit.config.schema import Config
from rlkit.envs.cautions import NOT_SAVED
from rlkit.envs.info import EnvInfo, PolicySpec
from rlkit.errors import ConfigError, did_you_mean
from rlkit.planning.learning import LearningPlan
from rlkit.planning.logs import check_logs
from rlkit.planning.model import PolicySetup, has_images
from rlkit.planning.replay import ReplayPlan


def pace_setter(trained: Sequence[PolicySetup]) -> PolicySetup:
    """Return the policy whose batches drive the shared sampler. Those with replay follow it."""
    if not trained:
        raise ConfigError(
            "multi_agent.policies: every policy is frozen or a player, so nothing would train. "
            "Thaw one, or use command=tournament."
        )
    on_policy = [setup for setup in trained if not setup.algorithm.replay]
    key = (on_policy or trained)[0].iteration_key
    if len(values := {value_of(setup.config, key) for setup in on_policy or trained}) > 1:
        raise ConfigError(
            f"The policies are sampled together, and have {key}="
            f"{' and '.join(map(str, sorted(values)))}. Give them the same."
        )
    return (on_policy or trained)[0]


def check_fit(setup: PolicySetup, env: EnvInfo, policy: PolicySpec) -> None:
    config, algorithm, heads = setup.config, setup.algorithm, setup.algorithm.heads
    who, model = f"algorithm.name={config.algorithm.name}", config.model
    central = config.multi_agent.critic == "central"
    if not env.team and (algorithm.centralized or central):
        setting = who if algorithm.centralized else "multi_agent.critic=central"
        raise ConfigError(f"{setting} is for several agents, and {config.env.id} has one.")
    if config.multi_agent.league.enabled and not env.team:
        raise ConfigError(
            f"multi_agent.self_play needs several agents, and {config.env.id} has one."
        )
    if algorithm.centralized and env.takes_turns:
        raise ConfigError(f"{who} trains agents that act together, and {config.env.id} has turns.")
    if algorithm.centralized and config.count_steps_by != "env_steps":
        raise ConfigError(f"{who} trains on whole env steps. Set count_steps_by=env_steps.")
    if central and (algorithm.replay or algorithm.values_actions or heads.value != "head"):
        raise ConfigError(f"multi_agent.critic=central does not work with {who}. Remove it.")
    if central and (model.vf_share_layers or model.vf_share_memory):
        raise ConfigError(
            "multi_agent.critic=central sees what the policy may not, so they cannot share "
            "layers. Set model.vf_share_layers=false and model.vf_share_memory=false."
        )
    is_for_one_learner = algorithm.replay or not algorithm.data_parallel
    if config.num_learners > 1 and is_for_one_learner and not policy.frozen:
        raise ConfigError(
            f"num_learners={config.num_learners} does not work with {who}. Set it to 1, or use "
            "ppo or a2c."
        )
    if config.env.vectorize == "tensor" and config.sampler.on_ray:
        raise ConfigError("env.vectorize=tensor stays on the learner's device. Set sampler=local.")
    if (
        config.evaluation.every_iterations
        and env.traits.one_per_process
        and not env.traits.can_reset
    ):
        raise ConfigError(
            f"evaluation.every_iterations needs the training copies of {config.env.id}, since a "
            "process can have only one such env, and it has no reset(). Add one, or use "
            "command=evaluate."
        )
    if config.optimizer.critic_lr and heads.value == "derived":
        raise ConfigError(
            f"optimizer.critic_lr needs a critic with layers of its own, and {who} is one "
            "network. Set only optimizer.lr."
        )
    _check_sde(setup, policy.env)
    _check_inputs(setup, policy.env)
    _check_chain(setup, env, policy.env)
    check_logs(setup, env)
    _check_transforms(setup, policy)
    _check_env(setup, env)
    _check_heads(setup, policy.env)
    if algorithm.check is not None:
        algorithm.check(config, policy.env.observation_space)


def _check_heads(setup: PolicySetup, env: EnvInfo) -> None:
    config, algorithm, model = setup.config, setup.algorithm, setup.config.model
    who = f"algorithm.name={config.algorithm.name}"
    if model.distribution and (algorithm.values_actions or not algorithm.heads.is_standard):
        raise ConfigError(
            f"model.distribution={model.distribution} does not work with {who}, which brings its "
            "own. Remove it."
        )
    if setup.whole_model and algorithm.values_actions:
        raise ConfigError(
            f"model.custom_model={model.custom_model} is a whole model, and {who} reads the "
            "features under the value head. Register only the encoder, or use ppo or a2c."
        )
    needs, fits = {
        "any": ("", True),
        "discrete": ("Discrete actions", not env.actions.shape),
        "bounded": ("Box actions with finite bounds", env.actions.is_bounded),
    }["discrete" if algorithm.values_actions else algorithm.heads.actions]
    if not fits:
        raise ConfigError(
            f"{who} needs {needs}, and {config.env.id} has {env.action_space}. "
            "ppo and a2c take any."
        )


def _check_chain(setup: PolicySetup, whole: EnvInfo, env: EnvInfo) -> None:
    """`env` is the `whole` env as one policy meets it."""
    if (chain := env.chain) is None:
        return
    model, algorithm, heads = setup.config.model, setup.algorithm, setup.algorithm.heads
    for name in env.observations.pointed:
        # A critic that values each action values each item.
        for inputs in ("policy_inputs", "value_inputs")[: 1 if heads.value else 2]:
            if (key := name.partition(".")[0]) not in (getattr(model, inputs) or [key]):
                raise ConfigError(f"model.points_at needs {key} among model.{inputs}.")
    what = "model.points_at" if chain.pointers else "An action whose parts depend on each other"
    is_one_pointer = chain.is_one_choice and chain.pointers
    takes_any = heads.is_standard and not (algorithm.replay or algorithm.values_actions)
    if not (takes_any or (heads.points and is_one_pointer)):
        raise ConfigError(
            f"{what} does not work with algorithm.name={setup.config.algorithm.name}. Use ppo or "
            "a2c, or to point at one item dqn or sac."
        )
    obstacles = {
        f"the whole model {model.custom_model}": setup.whole_model and not is_one_pointer,
        f"model.distribution={model.distribution}": model.distribution,
        "a memory that is fed previous actions": chain.pointers and model.past_steps[0],
        "scripted players": whole.cast and whole.cast.players and not chain.is_one_choice,
    }
    if obstacle := next((name for name, holds in obstacles.items() if holds), None):
        raise ConfigError(f"{what} does not work with {obstacle}. Remove that.")


def choose_best_by(config: Config, env: EnvInfo) -> str:
    """Return the metric that ranks checkpoints. Some runs' training returns rank nothing."""
    metric = config.checkpoints.best_by
    if metric == DEFAULTS.checkpoints.best_by and (why := _why_returns_rank_nothing(config, env)):
        if config.stop.patience:
            raise ConfigError(
                f"stop.patience counts values of {metric}, and {why}. Set "
                "checkpoints.best_by=evaluation/return_mean, with evaluation.every_iterations."
            )
        return "iteration"
    if "evaluation" in metric.split("/")[:-1] and config.evaluation.every_iterations is None:
        raise ConfigError(
            f"checkpoints.best_by={metric} comes from evaluations during training. Set "
            "evaluation.every_iterations."
        )
    return metric


def _why_returns_rank_nothing(config: Config, env: EnvInfo) -> str | None:
    if config.multi_agent.league.enabled:
        return "in self-play that is against opponents which keep changing"
    if env.takes_turns and env.cast and len(env.trained_policies) == len(env.cast.sides):
        return "with every seat trained that is the sum of all sides' returns"
    return "a run on logs alone plays no episodes" if config.data.is_only_source else None


def _check_env(setup: PolicySetup, env: EnvInfo) -> None:
    config = setup.config
    for key, wrapper, why in env.traits.cautions:
        if why == NOT_SAVED and not config.resume:
            raise ConfigError(f"{key} has {wrapper}: {why}.")


def check_adaptive_rate(setup: PolicySetup, learning: LearningPlan | ReplayPlan) -> None:
    updates = learning.updates(learning.most_units) if isinstance(learning, LearningPlan) else 0
    if updates < 2 or not setup.algorithm.recomputes_what_it_sampled:
        raise ConfigError(
            "optimizer.schedule=adaptive_kl measures how far a batch's earlier updates have moved "
            f"an actor-critic, and algorithm.name={setup.config.algorithm.name} makes no such "
            "updates here. Use ppo with several epochs or minibatches, or another schedule."
        )


def _check_transforms(setup: PolicySetup, policy: PolicySpec) -> None:
    config, hindsight, env = setup.config, setup.config.algorithm.hindsight, policy.env
    if policy.frozen:
        return
    if "algorithm.hindsight" in own_values(config, policy.name):
        raise ConfigError(
            f"multi_agent.policies.{policy.name}.algorithm.hindsight: hindsight is a callback, "
            "which all trained policies get. Set algorithm.hindsight instead."
        )
    if not (hindsight or setup.transforms):
        return
    who = f"algorithm.hindsight={hindsight}" if hindsight else f"Callback {setup.transforms[0]}"
    if not setup.algorithm.replay:
        raise ConfigError(
            f"{who} transforms draws, and algorithm.name={config.algorithm.name} has no replay. "
            "Remove it, or use dqn, sac or td3."
        )
    if not hindsight:
        return
    if setup.algorithm.centralized:
        raise ConfigError(
            f"{who} gives each agent's step a goal of its own, and algorithm.name="
            f"{config.algorithm.name} learns from the team's. Remove it, or use dqn or sac."
        )
    if config.model.past_steps[1]:
        raise ConfigError(
            f"{who} does not work with a memory that is fed previous rewards, which were paid for "
            "the old goals. Remove that."
        )
    tree = env.observations.tree if isinstance(env.observations.tree, dict) else {}
    achieved, desired = (
        getattr(tree.get(f"{x}_goal"), "shape", 0) for x in ("achieved", "desired")
    )
    if achieved == 0 or achieved != desired:
        raise ConfigError(
            f"{who} needs a Dict observation with an achieved_goal and a desired_goal of one "
            f"shape, and {config.env.id} has {env.observation_space}."
        )


def _check_sde(setup: PolicySetup, env: EnvInfo) -> None:
    model, who = setup.config.model, f"algorithm.name={setup.config.algorithm.name}"
    obstacles = {
        f"the actions {env.action_space}": bool(env.actions.choices),
        who: not setup.algorithm.heads.takes_sde,
        f"model.custom_model={model.custom_model}": setup.whole_model,
        "model.action_order": env.chain is not None,
        f"model.distribution={model.distribution}": model.distribution is not None,
    }
    obstacle = next((name for name, holds in obstacles.items() if holds and model.use_sde), None)
    if obstacle is not None:
        raise ConfigError(
            f"model.use_sde=true is for rlkit's Gaussian policies, and does not work with "
            f"{obstacle}. Remove it. sampler.noise_steps alone makes any noise last."
        )


def _check_inputs(setup: PolicySetup, env: EnvInfo) -> None:
    model, tree = setup.config.model, env.observations.tree
    if model.encoder == "cnn" and not (has_images(model, env) or model.custom_model):
        raise ConfigError(
            f"model.encoder=cnn needs an image, and {env.observation_space} has none. "
            "Set model.encoder=auto."
        )
    for name in ("policy_inputs", "value_inputs"):
        keys = getattr(model, name) or ()
        if keys and (setup.whole_model or not isinstance(tree, dict)):
            needed = "an encoder, not a whole model" if setup.whole_model else "a Dict observation"
            raise ConfigError(f"model.{name} needs {needed}. Remove it.")
        for key in keys:
            if key not in tree:
                raise ConfigError(
                    f"model.{name}: the observation has no key {key}."
                    f"{did_you_mean(key, map(str, tree))} It has: {', '.join(map(str, tree))}."
                )
    shares = model.shares_trunk and setup.algorithm.heads.value == "head"
    every = tree if isinstance(tree, dict) else ()
    if shares and set(model.policy_inputs or every) != set(model.value_inputs or every):
        raise ConfigError(
            "model.policy_inputs and model.value_inputs differ, so the two cannot share layers. "
            "Set model.vf_share_layers=false and model.vf_share_memory=false."
        )

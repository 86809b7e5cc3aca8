"""The combinations of algorithm, model and env that are refused."""

from rlkit.config.schema import Config
from rlkit.envs.info import EnvInfo
from rlkit.envs.spaces.actions import Continuous
from rlkit.errors import ConfigError
from rlkit.planning.algorithm import AlgorithmSpec, state_needed_by


def check_fit(config: Config, algorithm: AlgorithmSpec, env: EnvInfo, whole_model: bool) -> None:
    who, model = f"algorithm.name={config.algorithm.name}", config.model
    central = config.multi_agent.critic == "central"
    if not env.team and (setting := state_needed_by(config, algorithm)):
        raise ConfigError(f"{setting} is for several agents, and {config.env.id} has one.")
    if algorithm.centralized and config.count_steps_by != "env_steps":
        raise ConfigError(f"{who} trains on whole env steps. Set count_steps_by=env_steps.")
    if central and (algorithm.replay or whole_model):
        culprit = f"model.custom_model={model.custom_model}" if whole_model else who
        raise ConfigError(f"multi_agent.critic=central does not work with {culprit}. Remove it.")
    if central and (model.vf_share_layers or model.vf_share_memory):
        raise ConfigError(
            "multi_agent.critic=central sees what the policy may not, so they cannot share "
            "layers. Set model.vf_share_layers=false and model.vf_share_memory=false."
        )
    if config.tracking.log_model and len(env.trained_policies) > 1:
        raise ConfigError(
            "tracking.log_model=true logs one policy, and this run trains several. Turn it off, "
            "and load them with rlkit.load_policy."
        )
    if config.num_learners > 1 and (algorithm.replay or not algorithm.data_parallel):
        raise ConfigError(
            f"num_learners={config.num_learners} does not work with {who}. Set it to 1, or use "
            "ppo or a2c."
        )
    if config.env.vectorize == "tensor" and config.sampler.on_ray:
        raise ConfigError("env.vectorize=tensor stays on the learner's device. Set sampler=local.")
    if not algorithm.replay:
        return
    if model.has_memory:
        raise ConfigError(
            f"model.use_{'lstm' if model.use_lstm else 'attention'}=true does not work with "
            f"{who}, which replays single steps. Use model.frame_stack, or ppo or a2c."
        )
    if whole_model:
        raise ConfigError(
            f"model.custom_model={model.custom_model} is a whole model, and {who} brings its own "
            "heads. Register only the encoder, or use ppo or a2c."
        )
    for spec in env.policies:
        actions = spec.env.actions
        if algorithm.policy == "q":
            needs, fits = "Discrete actions", not actions.shape
        else:
            needs = "Box actions with finite bounds"
            fits = all(isinstance(p, Continuous) and p.is_bounded for _, p in actions.leaves)
        if not fits:
            raise ConfigError(
                f"{who} needs {needs}, and {config.env.id} has {spec.env.action_space}. "
                "ppo and a2c take any."
            )

"""RLlib's and Stable-Baselines3's names for our keys."""

# Where it has had several, the one that wins comes first.
RLLIB_NAMES = {
    "seed": ["seed"],
    "env.kwargs": ["env_config"],
    "env.horizon": ["horizon"],
    "env.normalize_obs": ["observation_filter"],
    "env.clip_reward": ["clip_rewards"],
    "device": ["num_gpus_per_learner", "num_gpus"],
    "sampler.num_workers": ["num_env_runners", "num_rollout_workers", "num_workers"],
    "sampler.num_envs_per_worker": ["num_envs_per_env_runner", "num_envs_per_worker", "num_envs"],
    "sampler.rollout_fragment_length": ["rollout_fragment_length", "sample_batch_size"],
    "batch_mode.name": ["batch_mode"],
    "optimizer.lr": ["actor_lr", "optimization.actor_learning_rate", "lr"],
    "optimizer.critic_lr": ["critic_lr", "optimization.critic_learning_rate"],
    "optimizer.eps": ["adam_epsilon"],
    "optimizer.schedule": ["lr_schedule"],
    "optimizer.grad_clip": ["grad_clip", "grad_norm_clipping"],
    "algorithm.vf_loss_cap": ["vf_clip_param"],
    "algorithm.train_batch_size": [
        "train_batch_size_per_learner",
        "_train_batch_size_per_learner",
        "train_batch_size",
    ],
    "algorithm.sgd_minibatch_size": ["minibatch_size", "sgd_minibatch_size"],
    "algorithm.num_sgd_iter": ["num_epochs", "num_sgd_iter"],
    "algorithm.shuffle_sequences": ["shuffle_batch_per_epoch", "shuffle_sequences"],
    "algorithm.gae_lambda": ["lambda_", "lambda"],
    "algorithm.entropy_schedule": ["entropy_coeff_schedule"],
    **{
        f"algorithm.{name}": [name]
        for name in (
            "gamma",
            "clip_param",
            "vf_loss_coeff",
            "entropy_coeff",
            "kl_coeff",
            "kl_target",
            *("n_step", "epsilon", "double_q", "dueling", "prioritized_replay"),
            *("tau", "initial_alpha", "target_entropy"),
        )
    },
    "algorithm.num_steps_sampled_before_learning_starts": [
        "num_steps_sampled_before_learning_starts",
        "replay_buffer_config.learning_starts",
        "learning_starts",
    ],
    "algorithm.replay_ratio": ["training_intensity"],
    "algorithm.buffer_size": ["replay_buffer_config.capacity", "buffer_size"],
    "algorithm.steps_per_iteration": [
        "min_sample_timesteps_per_iteration",
        "timesteps_per_iteration",
    ],
    **{
        f"algorithm.prioritized_replay_{name}": [
            f"replay_buffer_config.{name}",
            f"replay_buffer_config.prioritized_replay_{name}",
            f"prioritized_replay_{name}",
        ]
        for name in ("alpha", "beta")
    },
    "model.burn_in": ["burn_in_len", "replay_buffer_config.replay_burn_in"],
    "model.post_fcnet_hiddens": ["hiddens", "model.head_fcnet_hiddens", "model.post_fcnet_hiddens"],
    "model.vf_share_layers": ["vf_share_layers", "model.vf_share_layers"],  # as its PPO has it
    **{
        f"model.{name}": [f"model.{name}"]
        for name in (
            *("fcnet_hiddens", "fcnet_activation", "conv_filters", "max_seq_len"),
            *("custom_model", "custom_model_config"),
            *("use_lstm", "lstm_cell_size", "lstm_use_prev_action", "lstm_use_prev_reward"),
            *("use_attention", "attention_num_transformer_units", "attention_dim"),
            *("attention_num_heads", "attention_head_dim", "attention_memory_training"),
            *("attention_position_wise_mlp_dim", "attention_init_gru_gate_bias"),
            *("attention_use_n_prev_actions", "attention_use_n_prev_rewards"),
        )
    },
    "evaluation.every_iterations": ["evaluation_interval"],
    "evaluation.episodes": ["evaluation_duration", "evaluation_num_episodes"],
    "checkpoints.every_iterations": ["checkpoint_freq"],
    "stop.timesteps_total": ["stop.num_env_steps_sampled_lifetime", "stop.timesteps_total"],
    "stop.iterations": ["stop.training_iteration"],
    "stop.seconds": ["stop.time_total_s"],
    "stop.episode_return_mean": [
        "stop.env_runners/episode_return_mean",
        "stop.episode_return_mean",
        "stop.env_runners/episode_reward_mean",
        "stop.sampler_results/episode_reward_mean",
        "stop.episode_reward_mean",
    ],
}

# These need more than a new name, so here they only serve as hints.
_OTHER_NAMES = {
    "algorithm.buffer_size and algorithm.prioritized_replay": ["replay_buffer_config"],
    "algorithm.target_update_interval, which counts updates": ["target_network_update_freq"],
    "multi_agent": ["multiagent"],
    "multi_agent.policies": ["policy_mapping_fn", "policies_to_train"],
}

NO_EQUIVALENT = {
    "noisy": "rlkit has no noisy layers, and explores by algorithm.epsilon",
    "num_atoms": "rlkit's Q-values are not distributions",
    "twin_q": "SAC has two critics",
    "framework": "rlkit always uses torch",
    "attention_memory_inference": "it follows model.attention_memory_training",
    "free_log_std": "the log standard deviation is always a free parameter",
}

# As its classes and the RL Zoo's files spell them.
SB3_NAMES = {
    "total_timesteps": "stop.timesteps_total",
    "n_timesteps": "stop.timesteps_total",
    "n_envs": "sampler.num_envs_per_worker",
    "env_kwargs": "env.kwargs",
    "env_wrapper": "env.wrappers",
    "normalize": "env.normalize_obs and env.normalize_reward",
    "learning_rate": "optimizer.lr",
    "max_grad_norm": "optimizer.grad_clip",
    "n_steps": "algorithm.train_batch_size, which counts the steps of all copies (with replay, "
    "algorithm.n_step)",
    "batch_size": "algorithm.sgd_minibatch_size (with replay, algorithm.train_batch_size)",
    "n_epochs": "algorithm.num_sgd_iter",
    "clip_range": "algorithm.clip_param",
    "clip_range_vf": "algorithm.vf_clip_range",
    "ent_coef": "algorithm.entropy_coeff (in SAC, algorithm.initial_alpha)",
    "vf_coef": "algorithm.vf_loss_coeff",
    "normalize_advantage": "algorithm.normalize_advantages",
    "train_freq": "sampler.rollout_fragment_length",
    "gradient_steps": "algorithm.replay_ratio, which is rows trained on for each step sampled",
    "exploration_fraction": "algorithm.epsilon, as [[step, value], ...]",
    "exploration_initial_eps": "algorithm.epsilon, as [[step, value], ...]",
    "exploration_final_eps": "algorithm.epsilon, as [[step, value], ...]",
    "noise_std": "algorithm.action_noise",
    "target_policy_noise": "algorithm.target_noise",
    "n_critics": "algorithm.num_critics, in TD3",
    "goal_selection_strategy": "algorithm.hindsight",
    "n_sampled_goal": "algorithm.hindsight_goals",
    "policy_kwargs": "the model section",
    "net_arch": "model.fcnet_hiddens",
    "activation_fn": "model.fcnet_activation",
    "features_extractor_class": "model.custom_model",
    "lstm_hidden_size": "model.lstm_cell_size",
    "eval_freq": "evaluation.every_iterations",
    "n_eval_episodes": "evaluation.episodes",
    "tensorboard_log": "callbacks=[tensorboard]",
}

SB3_ACTIVATIONS = {"Tanh": "tanh", "ReLU": "relu", "ELU": "elu", "SiLU": "silu"}


def foreign_hint(key: str) -> str:
    """Return a space and a hint, if a part of `key` is one of those libraries' names."""
    parts = key.split(".")
    for ours, theirs in (RLLIB_NAMES | _OTHER_NAMES).items():
        if parts[-1] in (spelling.rpartition(".")[2] for spelling in theirs):
            return f" {parts[-1]} is RLlib's name for {ours}."
    if key.startswith("env_config."):
        return " env_config is RLlib's name for env.kwargs."
    if key.startswith("model_config"):
        return " model_config is RLlib's name for model."
    if parts[-1] in NO_EQUIVALENT:
        return f" RLlib's {parts[-1]} has no equivalent: {NO_EQUIVALENT[parts[-1]]}."
    name = next((part for part in reversed(parts) if part in SB3_NAMES), None)
    return f" {name} is Stable-Baselines3's name for {SB3_NAMES[name]}." if name else ""

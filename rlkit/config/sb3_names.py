"""Stable-Baselines3's names for our keys, as its classes and the RL Zoo's files spell them."""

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


def sb3_hint(key: str) -> str:
    """Return a space and a hint, if a part of `key` is one of Stable-Baselines3's names."""
    name = next((part for part in reversed(key.split(".")) if part in SB3_NAMES), None)
    return f" {name} is Stable-Baselines3's name for {SB3_NAMES[name]}." if name else ""

"""Names that users bring from RLlib and Stable-Baselines3, and what rlkit has in their place."""

from collections.abc import Container


def _by_name(advice: dict[str, str]) -> dict[str, str]:
    return {name: text for text, names in advice.items() for name in names.split()}


HOOKS = _by_name(
    {
        "Use the hook on_run_start(run).": (
            "on_algorithm_init on_trainer_init on_create_policy on_training_start init_callback"
        ),
        "Use the hook on_iteration_end(metrics).": "on_train_result on_rollout_start",
        "Use the hook postprocess_trajectory(trajectory).": (
            "on_postprocess_trajectory on_postprocess_traj"
        ),
        "Use the hook postprocess_batch(batch).": "on_sample_end on_rollout_end",
        "Use the hook on_train_batch(batch).": "on_learn_on_batch",
        "Use the hook on_evaluation_end(metrics, episodes).": "on_evaluate_end",
        "Use the hook on_run_end(status).": "on_training_end",
        "Use the hook load_state_dict(state).": "on_checkpoint_loaded",
        "Use the hook loss(rows, distribution, value).": "custom_loss",
        "Change envs with env.wrappers, or with run.call in on_run_start.": (
            "on_environment_created on_sub_environment_created"
        ),
        "No hook runs at each step or reset. Read the steps in postprocess_trajectory(trajectory), "
        "with env.info_keys for their infos, or whole episodes in on_episode_end(episode). To act "
        "on the env itself, use env.wrappers.": (
            "on_episode_step on_episode_start on_episode_created on_step"
        ),
    }
)

ARGUMENTS = frozenset(
    (
        *("worker", "base_env", "env", "env_index", "env_runner", "policies", "policy"),
        *("policy_id", "agent_id", "rl_module", "algorithm", "trainer", "metrics_logger"),
        *("result", "samples", "train_batch", "postprocessed_batch", "original_batches"),
        "evaluation_metrics",
    )
)

ATTRIBUTES = _by_name(
    {
        "To log metrics, return a dict of them from the hook.": "custom_metrics hist_data",
        "An episode's return is episode.total_reward.": "get_return",
        "An episode has its last info, and info_sums of env.info_keys.": "last_info_for get_infos",
    }
)

MODEL_METHODS = _by_name(
    {
        "An rlkit.Model adds a loss in loss(inputs, distribution, value).": "custom_loss",
        "An rlkit.Model gives its first state in initial_state().": "get_initial_state",
        "An rlkit.Model returns its value from forward.": "value_function compute_values",
        "rlkit calls forward, to act and to train.": (
            "forward_rnn forward_train forward_inference forward_exploration"
        ),
        "Return metrics from a callback's on_iteration_end, which has run.model.": "metrics",
    }
)

_COLUMNS = _by_name(
    {
        "obs": "observation",
        "logp": "action_logp log_prob",
        "dist_params": "action_dist_input",
        "value": "value vf_pred",
        "next_value": "values_bootstrapped",
        "terminated": "terminated done",
        **{name: name for name in ("action", "reward", "truncated", "advantage", "value_target")},
    }
)


def column_meant(name: object, columns: Container[str]) -> str | None:
    """Return our name for a column that is not among these, if it has a familiar one."""
    return None if name in columns else _COLUMNS.get(str(name).lower().removesuffix("s"))

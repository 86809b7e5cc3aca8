import torch
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig

from benchmarks.contestants import rate
from benchmarks.workloads import GRAD_CLIP, LEARNING_RATE, Workload


def run(work: Workload, threads: int, seconds: float, device: str) -> float:
    """All in one process, with no KL penalty, and with the batched env where rlkit has it."""
    torch.distributions.Distribution.set_default_validate_args(False)
    model = DefaultModelConfig(fcnet_hiddens=list(work.hiddens), vf_share_layers=False)
    if work.lstm:  # it needs a layer before the LSTM, and shares that and the LSTM or neither
        layers = {"fcnet_hiddens": [4], "head_fcnet_hiddens": list(work.hiddens)}
        memory = {"use_lstm": True, "lstm_cell_size": work.lstm, "max_seq_len": 20}
        model = DefaultModelConfig(**layers, **memory, head_fcnet_activation="tanh")
    config = (
        PPOConfig()
        .environment(work.env)
        .env_runners(
            num_env_runners=0,
            num_envs_per_env_runner=work.copies,
            gym_env_vectorize_mode="vector_entry_point" if work.vectorize == "native" else "sync",
        )
        .rl_module(model_config=model)
        .training(
            train_batch_size_per_learner=work.batch,
            minibatch_size=work.minibatch,
            num_epochs=work.epochs,
            lr=LEARNING_RATE,
            grad_clip=GRAD_CLIP,
            use_kl_loss=False,
        )
    )
    algorithm, sampled = config.build_algo(), 0
    torch.set_num_threads(threads)

    def iterate() -> int:
        nonlocal sampled
        before, sampled = sampled, algorithm.train()["num_env_steps_sampled_lifetime"]
        return int(sampled - before)

    return rate(iterate, seconds)

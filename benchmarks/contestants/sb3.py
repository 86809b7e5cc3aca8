from typing import Any

import stable_baselines3 as sb3
import torch
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecFrameStack

from benchmarks.contestants import rate
from benchmarks.towers import normed_layers, penalty
from benchmarks.workloads import EPSILON, GRAD_CLIP, LEARNING_RATE, REPLAY_ITERATION, Workload


class Tower(BaseFeaturesExtractor):
    def __init__(self, observation_space: Any) -> None:
        super().__init__(observation_space, 64)
        self.layers = torch.nn.Sequential(*normed_layers(*observation_space.shape))

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        return self.layers(observations)


class PenalisedPolicy(ActorCriticPolicy):
    """The penalty takes the entropy's place, which is the one term that a policy can add."""

    def evaluate_actions(self, obs: Any, actions: torch.Tensor) -> Any:
        values, logp, _ = super().evaluate_actions(obs, actions)
        return values, logp, -penalty(self.action_dist.distribution.logits, values.flatten())


def run(work: Workload, threads: int, seconds: float, device: str, library: Any = sb3) -> float:
    torch.set_num_threads(threads)
    # Its fastest setting: torch's argument checks cost it time on every update.
    torch.distributions.Distribution.set_default_validate_args(False)
    network: dict[str, Any] = {"net_arch": list(work.hiddens)}
    options: dict[str, Any] = {"batch_size": work.minibatch, "learning_rate": LEARNING_RATE}
    make, policy, steps = getattr(library, work.algorithm.upper()), "MlpPolicy", work.batch
    if work.algorithm == "ppo":
        options |= {"n_steps": work.steps, "n_epochs": work.epochs, "max_grad_norm": GRAD_CLIP}
    else:
        options |= {"train_freq": work.steps, "gradient_steps": work.epochs, "learning_starts": 0}
        options["buffer_size"], steps = 100_000, REPLAY_ITERATION
    if work.algorithm == "dqn":
        options |= {"exploration_initial_eps": EPSILON, "exploration_final_eps": EPSILON}
        options |= {"target_update_interval": REPLAY_ITERATION, "max_grad_norm": GRAD_CLIP}
    if work.lstm:
        from sb3_contrib import RecurrentPPO

        make, policy = RecurrentPPO, "MlpLstmPolicy"
        network |= {"lstm_hidden_size": work.lstm, "shared_lstm": True, "enable_critic_lstm": False}
    envs: Any = make_vec_env(work.env, work.copies)
    match work.change:
        case "loss":
            policy, options["ent_coef"] = PenalisedPolicy, 1
        case "silu":
            network["activation_fn"] = torch.nn.SiLU
        case "frames":
            envs = VecFrameStack(envs, 2)
        case "pixels":
            policy, network = "CnnPolicy", {}
        case "encoder":
            network = {"net_arch": [], "features_extractor_class": Tower}
            network["share_features_extractor"] = False
    model = make(policy, envs, policy_kwargs=network, device=device, seed=0, **options)

    def iterate() -> int:
        model.learn(steps, reset_num_timesteps=False)
        return steps

    return rate(iterate, seconds)

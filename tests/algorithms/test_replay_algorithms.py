"""The replay algorithms against Stable-Baselines3 and known values, and with the rest of rlkit."""

from functools import partial
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3 as sb3
import torch
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from sb3_contrib import TQC
from stable_baselines3.common.logger import configure
from stable_baselines3.common.type_aliases import ReplayBufferSamples

import rlkit
from rlkit.cli.export import export
from rlkit.config.compose import compose_config
from rlkit.models.exploration import EpsilonGreedy, Squashed
from tests.cases import half_of
from tests.combinations import options_of
from tests.helpers import (
    collect,
    invocation,
    iterate,
    keys,
    learner_of,
    loop_for,
    model_of,
    update_on,
    weights,
)
from tests.toys import Counter, Sampled

STARTS = "algorithm.num_steps_sampled_before_learning_starts"
QUICK = {STARTS: 20, "algorithm.steps_per_iteration": 60}
AS_SB3 = {
    "model.fcnet_hiddens": [16, 16],
    "model.fcnet_activation": "relu",
    STARTS: 10**6,
    "optimizer.lr": 1e-2,
    "optimizer.eps": 1e-8,
    "algorithm.steps_per_iteration": 400,
}
ACTIONS = {"dqn": spaces.Discrete(3), "sac": spaces.Box(-2, 4, (2,))}


def copy_weights(ours, theirs):
    with torch.no_grad():
        for source, target in zip(ours, theirs, strict=True):
            target.copy_(source)


def update_both(loop, peer):
    """Five updates each, on the same draws and the same random numbers."""
    learner = learner_of(loop)
    peer.set_logger(configure(None, []))
    iterate(loop)
    for seed in range(5):
        draw = learner.draw()
        action = draw.rows["action"].view(len(draw.reward), -1)
        done, reward = (draw.discount == 0).float()[:, None], draw.reward[:, None]
        samples = ReplayBufferSamples(draw.rows["obs"], action, draw.next_rows["obs"], done, reward)
        peer.replay_buffer = SimpleNamespace(sample=lambda *_, s=samples, **__: s)
        torch.manual_seed(seed)
        peer.train(gradient_steps=1, batch_size=len(reward))
        torch.manual_seed(seed)
        update_on(learner, draw)


@pytest.mark.parametrize("fast_path", [True, False])
def test_dqn_makes_the_updates_of_stable_baselines(fast_path):
    options = AS_SB3 | {"algorithm.name": "dqn", "optimizer.grad_clip": 0.3, "fast_path": fast_path}
    options |= {"algorithm.dueling": False, "algorithm.double_q": False}
    peer = sb3.DQN(
        "MlpPolicy",
        "CartPole-v1",
        1e-2,
        max_grad_norm=0.3,
        policy_kwargs={"net_arch": [16, 16]},
        device="cpu",
    )
    with loop_for("CartPole-v1", options, B=64) as loop:
        ours = list(model_of(loop).parameters())
        for network in (peer.q_net, peer.q_net_target):
            copy_weights(ours, network.parameters())
        update_both(loop, peer)
    torch.testing.assert_close(ours, list(peer.q_net.parameters()), rtol=1e-4, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("fast_path", [True, False])
def test_sac_makes_the_updates_of_stable_baselines(fast_path):
    options = AS_SB3 | {
        "algorithm.name": "sac",
        "optimizer.grad_clip": None,
        "fast_path": fast_path,
    }
    env = partial(Sampled, None, ACTIONS["sac"])
    peer = sb3.SAC(
        "MlpPolicy", env(), 1e-2, tau=0.3, policy_kwargs={"net_arch": [16, 16]}, device="cpu"
    )
    with loop_for(env, options | {"algorithm.tau": 0.3}, B=64) as loop:
        sac, (*hidden, weight, bias) = learner_of(loop).algorithm, model_of(loop).parameters()
        actor = [*hidden, weight[:2], bias[:2], weight[2:], bias[2:]]
        critics = list(sac.critics.module.parameters())
        copy_weights(actor, peer.actor.parameters())
        for network in (peer.critic, peer.critic_target):
            copy_weights(critics, network.parameters())
        update_both(loop, peer)
    ours = [*actor, *critics, *sac.targets.module.parameters(), sac.log_alpha()[None]]
    networks = peer.actor, peer.critic, peer.critic_target
    theirs = [*(p for network in networks for p in network.parameters()), peer.log_ent_coef]
    torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("fast_path", [True, False])
def test_tqc_makes_the_updates_of_sb3_contrib(fast_path):
    options = AS_SB3 | {"algorithm.name": "tqc", "optimizer.grad_clip": None, "algorithm.tau": 0.3}
    env = partial(Sampled, None, ACTIONS["sac"])
    peer = TQC(
        "MlpPolicy", env(), 1e-2, tau=0.3, policy_kwargs={"net_arch": [16, 16]}, device="cpu"
    )
    with loop_for(env, options | {"fast_path": fast_path}, B=64) as loop:
        tqc, (*hidden, weight, bias) = learner_of(loop).algorithm, model_of(loop).parameters()
        actor = [*hidden, weight[:2], bias[:2], weight[2:], bias[2:]]
        critics = list(tqc.critics.module.parameters())
        copy_weights(actor, peer.actor.parameters())
        for network in (peer.critic, peer.critic_target):
            copy_weights(critics, network.parameters())
        update_both(loop, peer)
    ours = [*actor, *critics, *tqc.targets.module.parameters(), tqc.log_alpha()[None]]
    networks = peer.actor, peer.critic, peer.critic_target
    theirs = [*(p for network in networks for p in network.parameters()), peer.log_ent_coef]
    torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-4)


class Bandit(Counter):
    """One step, which pays 0, 1 or 0.5."""

    def __init__(self):
        super().__init__(1, constant=True)
        self.action_space = spaces.Discrete(3)

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, (0, 1, 0.5)[action], *rest


@pytest.mark.slow
def test_discrete_sac_reaches_the_softmax_of_the_rewards_at_its_target_entropy():
    options = {"algorithm.name": "sac", STARTS: 0, "optimizer.lr": 3e-3, "model.fcnet_hiddens": [8]}
    options |= {"algorithm.target_entropy": 0.8, "stop.timesteps_total": 3000}
    result = rlkit.train(Bandit, keys(options, B=64, N=1))
    found = result.policy.distribution(np.ones(1))
    assert found.entropy().item() == pytest.approx(0.8, abs=0.02)
    expected = (torch.tensor([[0, 1, 0.5]]) / result.metrics["train/alpha"]).softmax(1)
    torch.testing.assert_close(found.params.exp(), expected, atol=0.02, rtol=0)
    assert rlkit.load_policy(result.run_dir).act(np.ones(1)) == 1


class Aim(Counter):
    """It pays 1 for the action 0.5, and less for others, for ever."""

    def __init__(self):
        super().__init__(5, "truncated", constant=True)
        self.action_space = spaces.Box(-1, 1, (1,))

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, 1 - float(action[0] - 0.5) ** 2, *rest


@pytest.mark.slow
def test_td7_finds_the_best_action_and_its_value():
    options = {"algorithm": "td7", "algorithm.gamma": 0.5, "algorithm.embedding_interval": 20}
    options |= {"model.custom_model_config.width": 16, "algorithm.replay_ratio": 32, STARTS: 100}
    options |= {"stop.timesteps_total": 3000, "algorithm.target_noise": 0, "optimizer.lr": 1e-3}
    result = rlkit.train(Aim, keys(options | {"strict": True}, B=32, N=1))
    assert rlkit.load_policy(result.run_dir).act(np.ones(1)) == pytest.approx([0.5], abs=0.1)
    assert result.metrics["train/q_mean"] == pytest.approx(1 / (1 - 0.5), abs=0.15)


@pytest.mark.slow
def test_td7_hands_its_embeddings_down_at_the_end_of_each_period():
    def states():
        learned = td7.learning.state, td7.fixed.state, td7.earlier.state
        return list(map(weights, (*learned, td7.encoder.embedding, td7.target_encoder.embedding)))

    with loop_for(None, options_of("td7")) as loop:
        iterate(loop)
        learner = learner_of(loop)
        td7, learner.updater.updates = learner.algorithm, 0
        learner.backend.run_draws(4)
        first, *_ = states()
        learner.backend.run_draws(4)
        second, *others = states()
    assert not torch.equal(first["0.weight"], second["0.weight"])
    torch.testing.assert_close(others, [second, first, second, first], rtol=0, atol=0)


@pytest.mark.parametrize("kind", [sb3.TD3, sb3.DDPG])
def test_td3_and_ddpg_make_the_updates_of_stable_baselines(kind):
    preset = compose_config([f"algorithm={kind.__name__.lower()}"]).algorithm.declared
    options = AS_SB3 | {"algorithm.name": "td3", "optimizer.grad_clip": None, "algorithm.tau": 0.3}
    options |= {f"algorithm.{name}": value for name, value in preset.items()}
    env = partial(Sampled, None, ACTIONS["sac"])
    peer = kind(
        "MlpPolicy", env(), 1e-2, tau=0.3, policy_kwargs={"net_arch": [16, 16]}, device="cpu"
    )
    with loop_for(env, options, B=64) as loop:
        td3 = learner_of(loop).algorithm
        ours = model_of(loop), td3.target_policy.module, td3.critics.module, td3.targets.module
        theirs = peer.actor, peer.actor_target, peer.critic, peer.critic_target
        for own, other in zip(ours, theirs, strict=True):
            copy_weights(own.parameters(), other.parameters())
        before = weights(model_of(loop))
        update_both(loop, peer)
    ours, theirs = ([p for each in side for p in each.parameters()] for side in (ours, theirs))
    torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-4)
    assert (ours[0] - before["body.encoder.layers.0.weight"]).abs().max() > 1e-2


@pytest.mark.parametrize(("double", "target"), [(True, 1 + 0.5 * 4), (False, 1 + 0.5 * 10)])
def test_double_and_dueling_by_hand(double, target):
    options = {"algorithm.name": "dqn", "algorithm.gamma": 0.5, "algorithm.double_q": double}
    with loop_for(Counter, options, B=8) as loop:
        loop.learn(loop.collect())
        dqn, draw = learner_of(loop).algorithm, learner_of(loop).draw()
    # Advantages, then V. The online Q-values are (-1, 1), and the target's are (10, 4).
    for model, bias in ((model_of(loop), [5, 7, 0]), (dqn.target.module, [3, -3, 7])):
        copy_weights([torch.tensor(0), torch.tensor(bias)], model.body.head.layers[0].parameters())
    errors = target - (2 * draw.rows["action"] - 1)
    update_on(learner_of(loop), draw)
    assert learner_of(loop).updater.take_totals()().means["loss/value"] == pytest.approx(
        (errors - 0.5).mean().item()
    )


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(("end", "value"), [("truncated", 2), ("terminated", 1), ("both", 1)])
def test_q_converges_to_the_true_value(end, value):
    options = {"algorithm.name": "dqn", "algorithm.gamma": 0.5, "algorithm.n_step": 3, STARTS: 0}
    options |= {"algorithm.target_update_interval": 10, "algorithm.buffer_size": 37}
    options |= {"stop.timesteps_total": 600, "optimizer.lr": 3e-3, "algorithm.epsilon": 1}
    result = rlkit.train(partial(Counter, 1, end, constant=True), keys(options, B=16, N=2))
    assert result.policy.value(np.ones(1)) == pytest.approx(value, abs=0.03)


def test_epsilon_follows_its_schedule_and_picks_only_legal_actions():
    options = {"algorithm.name": "dqn", "algorithm.epsilon": [[0, 1], [4000, 0.2]], STARTS: 10**6}
    with loop_for(partial(Counter, constant=True), options, N=100, F=20) as loop:
        greedy = rlkit.Policy(model_of(loop), loop.sampler.collectors[0].spec.env).act(np.ones(1))
        for epsilon in (1, 0.6, 0.2, 0.2):
            loop.learn(sample := loop.collect())
            assert loop.end_iteration()["train/exploration"] == pytest.approx(epsilon)
            others = (sample.batches["default"]["action"] != greedy).mean()
            assert others == pytest.approx(epsilon / 2, abs=0.03)
    masked = EpsilonGreedy(torch.tensor([[0, -1e9, 1, 0.5]]).expand(count := 400_000, 4))
    drawn = masked.sample(np.random.default_rng(0)).bincount() / count
    assert drawn.tolist() == pytest.approx([0.25, 0, 0.75], abs=0.003)
    assert masked.log_prob(torch.arange(count) % 3)[:3].exp().tolist() == pytest.approx(
        [0.25, 0, 0.75]
    )


def test_the_squashed_density_is_torchs():
    torch.manual_seed(0)
    params = 0.5 * torch.randn(50, 4)
    action, logp = Squashed(params).rsample()
    normal = torch.distributions.Normal(params[:, :2], params[:, 2:].exp())
    truth = torch.distributions.TransformedDistribution(normal, torch.distributions.TanhTransform())
    for ours in (logp, Squashed(params).log_prob(action)):
        torch.testing.assert_close(ours, truth.log_prob(action).sum(1), rtol=1e-3, atol=1e-3)


class Narrow(torch.nn.Linear):
    def __init__(self, spec):
        super().__init__(spec.observation_shape[0], 5)


class Bonus:
    """Pays 5 more, adds a column, and checks that a draw brings both."""

    views = {"previous": rlkit.View("action", -1)}  # noqa: RUF012

    @rlkit.hookimpl
    def postprocess_batch(self, batch):
        batch["reward"] += 5
        batch["first"] = batch["obs"][:, 0]

    @rlkit.hookimpl
    def loss(self, rows, distribution):
        assert torch.equal(rows["first"], rows["obs"][:, 0])
        assert torch.equal(rows["previous_mask"], rows["age"] > 0)
        return rows["reward"] + 0 * distribution.params[:, 0]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a2c", "dqn", "sac"])
def test_encoders_callbacks_workers_evaluation_and_export_work(name):
    env = partial(Sampled, None, ACTIONS.get(name))
    options = {"algorithm.name": name, "stop.iterations": 2, "env.normalize_obs": True}
    options |= {"model.custom_model": f"{__name__}:Narrow", "callbacks": [f"{__name__}:Bonus"]}
    options |= {} if name == "a2c" else QUICK | {"algorithm.prioritized_replay": True}
    alone = rlkit.train(env, keys(options, B=32, N=4))
    evaluated = options | {"evaluation.every_iterations": 1}
    split = rlkit.train(env, keys(evaluated, B=32, N=2, workers=2), run_dir="run")
    assert 5 < split.metrics["loss/Bonus"] < 6.1
    assert split.metrics["evaluation/episodes"] == 10
    models = (result.policy._model for result in (alone, split))
    torch.testing.assert_close(*map(weights, models), rtol=0, atol=0)
    observation = env().observation_space.sample()
    assert np.all(rlkit.load_policy("run").act(observation) == split.policy.act(observation))
    # It refuses to write a file that onnxruntime does not run as the policy does.
    export(invocation({"checkpoint": "run", "out": "policy.onnx"}, "exported"))


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("name", ["dqn", "sac"])
def test_a_checkpoint_has_all_that_the_next_update_depends_on(name, device):
    pictures = spaces.Dict(a=spaces.Box(0, 255, (8, 8), np.uint8), b=spaces.Discrete(3))
    env = partial(Sampled, pictures, ACTIONS[name])
    options = QUICK | {"algorithm.name": name, "algorithm.prioritized_replay": True}
    options |= {"env.normalize_reward": True, "env.normalize_obs": True, "device": device}
    ends, state = [], None
    for seed in (0, 1):
        with loop_for(env, options | {"seed": seed}, B=16) as loop:
            if state is None:
                iterate(loop)
                state = loop.state_dict()
                state = torch.utils._pytree.tree_map_only(torch.Tensor, torch.clone, state)
            loop.load_state_dict(state)
            learner = learner_of(loop)
            for _ in range(3):
                update_on(learner, learner.draw())
            ends.append(weights(model_of(loop)))
    torch.testing.assert_close(*ends, rtol=0, atol=0 if device == "cpu" else 1e-5)


def test_a2c_returns_run_to_the_end_of_each_fragment_and_it_makes_one_update():
    options = {"algorithm.name": "a2c", "algorithm.gamma": 0.5, "optimizer.name": "sgd"}
    options |= {"optimizer.lr": 0.1, "optimizer.grad_clip": None}
    with loop_for(Counter, options, B=7, N=1, F=3) as loop:
        head = model_of(loop).body.value_head
        copy_weights([torch.tensor(0), torch.tensor(8)], head.parameters())
        batch = collect(loop)
        learner_of(loop).learn(batch, 7)
        row = loop.end_iteration()
    targets = [1 + 0.5 + 0.25 + 1, 1 + 0.5 + 2, 1 + 4] * 2 + [1 + 4]
    assert batch["value_target"].tolist() == targets
    assert (row["batch/updates"], row["batch/minibatch_size"]) == (1, 7)
    assert head.bias.item() == pytest.approx(8 - 0.1 * (8 - np.mean(targets)))


def test_a2c_makes_the_update_of_stable_baselines():
    options = {"algorithm.name": "a2c", "algorithm.entropy_coeff": 0.1, "optimizer.name": "rmsprop"}
    peer = sb3.A2C(
        "MlpPolicy", gym.make("CartPole-v1"), 5e-4, n_steps=40, ent_coef=0.1, device="cpu"
    )
    peer.set_logger(configure(None, []))
    towers, policy = peer.policy.mlp_extractor, peer.policy
    parts = towers.policy_net, towers.value_net, policy.action_net, policy.value_net
    theirs = [parameter for part in parts for parameter in part.parameters()]
    with loop_for("CartPole-v1", options, B=40, N=1) as loop:
        ours = list(model_of(loop).parameters())
        copy_weights(ours, theirs)
        learner_of(loop).learn(batch := collect(loop), 40)
    names = {"observations": "obs", "advantages": "advantage", "returns": "value_target"}
    data = {name: torch.from_numpy(batch[n]) for name, n in (names | {"actions": "action"}).items()}
    peer.rollout_buffer = SimpleNamespace(
        get=lambda batch_size: [SimpleNamespace(**data)],
        values=batch["value"],
        returns=batch["value"],
    )
    peer.train()
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-6)


MASKED = spaces.Dict(action_mask=spaces.MultiBinary(3), a=spaces.Box(-1, 1, (4,)))


class Masked(Sampled):
    def observation(self, observation):
        return observation | {"action_mask": observation["action_mask"] | np.int8([0, 1, 0])}

    def reset(self, **options):
        return self.observation(super().reset(**options)[0]), {}

    def step(self, action):
        observation, *rest = super().step(action)
        return self.observation(observation), *rest


@pytest.mark.slow
@settings(max_examples=half_of(30))
@given(
    name=st.sampled_from(["dqn", "sac"]),
    options=st.fixed_dictionaries(
        {
            "model.fcnet_hiddens": st.sampled_from([[16, 8], [], [5]]),
            "model.post_fcnet_hiddens": st.sampled_from([[], [7]]),
            "model.fcnet_activation": st.sampled_from(["tanh", "relu", "elu", "silu"]),
            "model.frame_stack": st.integers(1, 2),
            "env.normalize_obs": st.booleans(),
            "algorithm.prioritized_replay": st.booleans(),
            "algorithm.n_step": st.integers(1, 3),
        }
    ),
    dueling=st.booleans(),
    double=st.booleans(),
    masked=st.booleans(),
)
def test_a_native_run_is_the_run_by_autograd(name, options, dueling, double, masked):
    env = partial(Sampled, None, ACTIONS[name])
    options = options | QUICK | {"algorithm.name": name, "optimizer.eps": 1e-3}
    if name == "dqn":
        env = partial(Masked, MASKED) if masked else env
        options |= {"algorithm.dueling": dueling, "algorithm.double_q": double}
        options |= {"algorithm.epsilon": 0.5, "algorithm.target_update_interval": 3}
    ends = []
    for fast_path in (True, False):
        with loop_for(env, options | {"fast_path": fast_path}, B=9, N=5) as loop:
            row = {n: x for n, x in iterate(loop).items() if not n.startswith("time/")}
            paths, kept = loop.plan.paths, learner_of(loop).networks.added
        assert paths.learner == paths.actor == ("native" if fast_path else "torch")
        modules = [model_of(loop), *(m for m in kept.values() if hasattr(m, "forward"))]
        ends.append((row, [weights(module) for module in modules]))
    assert ends[0][0] == pytest.approx(ends[1][0], rel=1e-3, abs=1e-5)
    torch.testing.assert_close(ends[0][1], ends[1][1], rtol=1e-4, atol=1e-5)

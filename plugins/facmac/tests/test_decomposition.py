from copy import deepcopy
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch.nn.functional import elu, huber_loss

import rlkit
from tests.helpers import iterate, keys, learner_of, loop_for, update_on

STARTS = "algorithm.num_steps_sampled_before_learning_starts"
FILLING = {STARTS: 10**6, "algorithm.steps_per_iteration": 40, "algorithm.gamma": 0.5}


class Trio(gym.Env):
    """Three steps of noise. Agent i earns i + 1, and the last agent may not take action 0."""

    observation_space = spaces.Tuple([spaces.Box(-1, 1, (2,))] * 3)
    action_space = spaces.Tuple([spaces.Discrete(2)] * 3)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe(), {}

    def observe(self):
        return self.np_random.uniform(-1, 1, (3, 2)).astype(np.float32)

    def action_masks(self):
        return [[1, 1], [1, 1], [0, 1]]

    def step(self, action):
        self.t += 1
        return self.observe(), [1, 2, 3], self.t == 3, False, {}


class TwoSteps(gym.Env):
    """The game of the QMIX paper's section 5. The first agent chooses which matrix both play."""

    observation_space = spaces.Tuple([spaces.Discrete(6)] * 2)
    action_space = spaces.Tuple([spaces.Discrete(2)] * 2)
    PAY = np.array([[[0, 0], [0, 0]], [[7, 7], [7, 7]], [[0, 1], [1, 8]]])

    def reset(self, seed=None, options=None):
        self.stage = 0
        return (0, 3), {}

    def step(self, action):
        pay, is_over = self.PAY[self.stage][action], self.stage > 0
        self.stage = 1 + action[0]
        return (self.stage, self.stage + 3), [pay, pay], is_over, False, {}


@pytest.mark.parametrize(("double", "later"), [(True, 4), (False, (10 + 10 + 4) / 3)])
def test_vdn_by_hand(double, later):
    options = {"algorithm.name": "vdn", "algorithm.double_q": double, "algorithm.dueling": False}
    options |= {"model.fcnet_hiddens": [], "fast_path": False}
    with loop_for(Trio, FILLING | options, B=16) as loop:
        iterate(loop)
        learner = learner_of(loop)
        draw = learner.draw()
        for model, q in ((learner.model, [-1, 1]), (learner.algorithm.target.module, [10, 4])):
            weight, bias = model.parameters()
            weight.data.zero_()
            bias.data.copy_(torch.tensor(q))
        update_on(learner, draw)
        means = learner.updater.take_totals()().means
    value = (2.0 * draw.rows["action"] - 1).view(16, 3).mean(1)
    target = 2 + 0.5 * later * (draw.rows["age"][::3] < 2)
    assert means["train/q_mean"] == pytest.approx(value.mean().item())
    assert means["loss/value"] == pytest.approx((target - value - 0.5).mean().item())
    assert draw.rows["obs"].shape == (48, 2 + 2), "a mask and an observation, and no state"


def mixed_slowly(mixer, values, state):
    """Equation by equation, for one step."""
    if mixer is None:
        return sum(values) / len(values)
    first = mixer.hidden_weights(state).abs().view(len(values), -1)
    hidden = elu(torch.stack(values) @ first + mixer.hidden_bias(state))
    return hidden @ mixer.output_weights(state).abs() + mixer.output_bias(state)[0]


def loss_slowly(draw, online, target):
    """The best next joint action is found by trying all of them."""

    def team_value(networks, rows, step, actions):
        model, mixer = networks
        own = {name: column[3 * step : 3 * step + 3] for name, column in rows.items()}
        q, state = model(own).distribution.params, own["obs"][:, 2:4].flatten()
        return mixed_slowly(mixer, [q[i, a] for i, a in enumerate(actions)], state)

    total, legal = 0, [(a, b, 1) for a in (0, 1) for b in (0, 1)]
    for step in range(steps := len(draw.reward) // 3):
        with torch.no_grad():
            best = max(legal, key=partial(team_value, online, draw.next_rows, step))
            goes_on = draw.rows["age"][3 * step] < 2
            wanted = 2 + 0.5 * goes_on * team_value(target, draw.next_rows, step, best)
        value = team_value(online, draw.rows, step, draw.rows["action"][3 * step : 3 * step + 3])
        total += draw.weight[3 * step] * huber_loss(value, wanted) / steps
    return total


@pytest.mark.parametrize(("name", "fast_path"), [("vdn", False), ("qmix", False), ("qmix", True)])
def test_updates_equal_a_slow_references(name, fast_path):
    options = {"algorithm.name": name, "algorithm.target_update_interval": 2}
    options |= {"optimizer.name": "sgd", "optimizer.lr": 0.03, "optimizer.grad_clip": None}
    options |= {"algorithm.prioritized_replay": True, "model.fcnet_hiddens": [8]}
    with loop_for(Trio, FILLING | options | {"fast_path": fast_path}, B=6) as loop:
        iterate(loop)
        learner = learner_of(loop)
        ours = learner.model, learner.algorithm.mixer.module if name == "qmix" else None
        online = ours[0].copy(), deepcopy(ours[1])
        target = deepcopy(online)
        theirs = [p for network in online if network for p in network.parameters()]
        for update in range(1, 6):
            draw = learner.draw()
            draw.weight.copy_(torch.linspace(0.5, 1, 6).repeat_interleave(3))
            gradients = torch.autograd.grad(loss_slowly(draw, online, target), theirs)
            for parameter, gradient in zip(theirs, gradients, strict=True):
                parameter.data -= 0.03 * gradient
            target = target if update % 2 else deepcopy(online)
            update_on(learner, draw)
        trained = [p for network in ours if network for p in network.parameters()]
        torch.testing.assert_close(trained, theirs, rtol=1e-4, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "pay"), [("vdn", 7), ("qmix", 8)])
def test_only_qmix_finds_the_best_play_of_the_two_step_game(name, pay, tmp_path):
    """Under random play a sum values the second matrix at 6.5, and so settles for the first."""
    options = {"algorithm.name": name, "algorithm.epsilon": 1.0, "algorithm.replay_ratio": 64}
    options |= {"algorithm.target_update_interval": 20, "optimizer.lr": 0.01, STARTS: 800}
    options |= {"optimizer.schedule": "linear", "optimizer.grad_clip": None}
    options |= {"model.fcnet_hiddens": [16], "stop.timesteps_total": 2000}
    with rlkit.Trainer(TwoSteps, keys(options, B=128), run_dir=tmp_path) as trainer:
        assert trainer.fit().plan["paths"]["learner"] == "native"
        assert trainer.evaluate()["evaluation/return_mean"] == 2 * pay


def test_qmix_resumes_with_its_mixer_and_works_with_a_memory(tmp_path):
    options = {"algorithm": "qmix", STARTS: 0, "algorithm.steps_per_iteration": 16}
    options |= {"model.use_lstm": True, "model.max_seq_len": 2, "fast_path": False}
    first = rlkit.train(Trio, keys(options | {"stop.iterations": 1}, B=8), run_dir=tmp_path)
    before = torch.load(first.checkpoint)["policies"]["agent"]
    second = rlkit.train(Trio, {"resume": str(tmp_path), "stop.iterations": 2})
    after = torch.load(second.checkpoint)["policies"]["agent"]
    assert after["networks/mixer/optimizer"]["steps"] == after["updates"] > before["updates"] > 0


@pytest.mark.parametrize("name", ["vdn", "qmix"])
@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        ("CartPole-v1", {}, "is for several agents"),
        ("tests.teams:Rendezvous", {}, "needs Discrete actions"),
        (Trio, {"count_steps_by": "agent_steps"}, "whole env steps"),
        (Trio, {"multi_agent.sharing": "separate"}, "agent_0 has one to itself"),
    ],
)
def test_refusals(name, env, options, message, tmp_path):
    with pytest.raises(rlkit.ConfigError, match=message):
        rlkit.train(env, keys(options | {"algorithm.name": name}), run_dir=tmp_path)

"""Loss, gradients and updated weights equal Stable-Baselines3's on one fixed batch."""

from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.logger import Logger

from rlkit.learning.returns import gae, standardize
from tests.algorithms.learners import in_order, make_learner, stale_batch
from tests.toys import Sampled

ROWS = 200
SB3_NAMES = {
    "trunk.encoder.layers.0": "mlp_extractor.policy_net.0",
    "trunk.encoder.layers.1": "mlp_extractor.policy_net.2",
    "value_trunk.encoder.layers.0": "mlp_extractor.value_net.0",
    "value_trunk.encoder.layers.1": "mlp_extractor.value_net.2",
    "policy_head": "action_net",
    "value_head": "value_net",
}


def twin(peer, name):
    layer, _, kind = name.removeprefix("body.").rpartition(".")
    return peer.policy.get_parameter(f"{SB3_NAMES[layer]}.{kind}" if layer else kind)


@pytest.mark.parametrize("kind", ["native", "torch"])
@pytest.mark.parametrize("vf_clip_range", [None, 0.2])
@pytest.mark.parametrize("actions", [spaces.Discrete(3), spaces.Box(-1, 1, (2,))], ids=str)
def test_one_update(kind, vf_clip_range, actions):
    settings = {"algorithm.entropy_coeff": 0.01, "algorithm.vf_clip_range": vf_clip_range}
    ours = make_learner(kind, settings | {"optimizer.grad_clip": 0.1}, (None, actions), M=ROWS)
    batch = stale_batch(ours, ROWS)

    peer = PPO(
        "MlpPolicy",
        partial(Sampled, None, actions)(),
        learning_rate=1e-3,
        n_steps=ROWS,
        batch_size=ROWS,
        n_epochs=1,
        ent_coef=0.01,
        clip_range_vf=vf_clip_range,
        max_grad_norm=0.1,
        device="cpu",
    )
    for name, parameter in ours.model.named_parameters():
        twin(peer, name).data.copy_(parameter.data)
    buffer = peer.rollout_buffer
    for theirs, name in {
        "observations": "obs",
        "actions": "action",
        "log_probs": "logp",
        "values": "value",
        "advantages": "advantage",
        "returns": "value_target",
    }.items():
        getattr(buffer, theirs)[:] = batch[name].reshape(getattr(buffer, theirs).shape)
    buffer.full = True
    peer.set_logger(Logger(None, []))
    peer.train()

    ours.load(batch | {"advantage": standardize(batch["advantage"])}, 1e-3, entropy=0.01)
    totals = ours.backend.run_epoch(in_order(ROWS))()

    logged = peer.logger.name_to_value
    assert 0.05 < logged["train/clip_fraction"] < 0.95
    assert totals.means["train/grad_norm"] > 0.1
    assert totals.means["train/clip_fraction"] == pytest.approx(logged["train/clip_fraction"])
    assert totals.means["loss/policy"] == pytest.approx(
        logged["train/policy_gradient_loss"], abs=1e-6
    )
    assert totals.means["loss/value"] == pytest.approx(logged["train/value_loss"], rel=1e-5)
    assert totals.means["train/entropy"] == pytest.approx(-logged["train/entropy_loss"], rel=1e-5)
    first_moment = ours.optimizer.state_dict()["first_moment"]
    for name, parameter in ours.model.named_parameters():
        gradient = first_moment[name] / (1 - 0.9)
        torch.testing.assert_close(gradient, twin(peer, name).grad, rtol=1e-4, atol=1e-7)
        torch.testing.assert_close(parameter.data, twin(peer, name).data, rtol=0, atol=2e-6)


def test_advantages():
    rng = np.random.default_rng(0)
    reward, value = rng.normal(size=(2, ROWS)).astype(np.float32)
    ended = rng.random(ROWS) < 0.1
    buffer = RolloutBuffer(ROWS, spaces.Box(0, 1), spaces.Discrete(2), "cpu", 0.9, 0.97)
    buffer.rewards[:, 0], buffer.values[:, 0] = reward, value
    buffer.episode_starts[1:, 0] = ended[:-1]
    buffer.compute_returns_and_advantage(torch.tensor([3.0]), ended[-1:])

    next_value = np.append(value[1:], 3.0) * ~ended
    batch = {"reward": reward, "value": value, "next_value": next_value, "last": ended}
    advantage, target = gae(batch, gamma=0.97, gae_lambda=0.9)
    np.testing.assert_allclose(advantage, buffer.advantages[:, 0], atol=1e-5)
    np.testing.assert_allclose(target, buffer.returns[:, 0], atol=1e-5)

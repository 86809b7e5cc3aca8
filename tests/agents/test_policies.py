"""Shared, separate and frozen policies, from the config to the saved files."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

import rlkit
from rlkit.planning.text import describe_plan
from tests.helpers import cli, iterate, keys, loop_for, make_job, weights
from tests.teams import Scripted, Unlike

UNLIKE = "tests.teams:Unlike"
PICKER = {"observation": 0, "action_mask": np.array([1, 0, 1])}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ["picker: picker_0, picker_1", "pusher: pusher"]),
        ({"sharing": "separate"}, ["picker_0: picker_0", "picker_1: picker_1", "pusher: pusher"]),
        (
            {"policies": {"old": {"agents": "*_1", "frozen": True}}},
            ["old (frozen): picker_1", "picker_0: picker_0", "pusher: pusher"],
        ),
    ],
)
def test_the_plan_says_who_plays_whom(options, expected):
    lines = describe_plan(make_job(UNLIKE, {"multi_agent": options}).plan, "").splitlines()
    assert [line[12:] for line in lines if line.startswith("  policy")] == expected


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        (UNLIKE, {"multi_agent.policies": {"x": {"agents": "*"}}}, "picker_0 and pusher have diff"),
        (
            UNLIKE,
            {"multi_agent.policies": {"x": {"agents": "pikker*"}}},
            "matches none of picker_0",
        ),
        (UNLIKE, {"multi_agent.policies": {"x": {"agent": "pusher"}}}, "x has 'agent'"),
        (UNLIKE, {"multi_agent.policies": {"a/b": {"agents": "pusher"}}}, "Name 'a/b'"),
        (Scripted, {"multi_agent.policies": dict.fromkeys("xy", {"agents": "a"})}, "in x and y"),  # noqa: RUF024
        (
            Scripted,
            {"multi_agent.policies": {"x": {"agents": "*", "frozen": True}}},
            "every policy",
        ),
        (Scripted, {"env.vectorize": "native"}, "Set env.vectorize=copies"),
        (
            Scripted,
            {"multi_agent.critic": "central", "algorithm.name": "dqn"},
            "algorithm.name=dqn",
        ),
        (Scripted, {"multi_agent.critic": "central", "model.vf_share_layers": True}, "share"),
        ("CartPole-v1", {"multi_agent.critic": "central"}, "CartPole-v1 has one"),
        ("CartPole-v1", {"count_steps_by": "agent_steps", "strict": True}, "has one agent"),
    ],
)
def test_mistakes(env, options, message):
    with pytest.raises(rlkit.ConfigError, match=message):
        make_job(env, options)


@pytest.mark.slow
@pytest.mark.parametrize("critic", ["independent", "central"])
def test_agents_with_different_spaces_learn_and_can_be_used(critic):
    options = {"stop.iterations": 12, "multi_agent.critic": critic, "optimizer.lr": 3e-3}
    result = rlkit.train(UNLIKE, keys(options | {"env.normalize_obs": True}, B=200), run_dir="run")
    assert result.metrics["policy/picker/episode/return_mean"] > 3.5  # of 4
    assert result.metrics["policy/pusher/episode/return_mean"] > 2
    assert result.policy is result.policies["picker"]
    assert rlkit.load_policy("run", policy="picker_1").act(PICKER) == 7
    with pytest.raises(rlkit.ConfigError, match="Name one of picker, pusher"):
        rlkit.load_policy("run")

    cli("command=evaluate", "checkpoint=run", "hydra.run.dir=played")
    played = json.loads(Path("played/evaluation.json").read_text())
    assert played["policy/picker/evaluation/return_mean"] == 4
    assert played["policy/picker/evaluation/episodes"] == 2 * played["evaluation/episodes"] == 20
    if critic == "central":
        cli("command=export", "checkpoint=run", "policy=pusher", "out=pusher.onnx")
        obs = np.ones((1, 3), np.uint8)
        (action,) = onnxruntime.InferenceSession("pusher.onnx").run(None, {"obs": obs})
        np.testing.assert_allclose(action[0], result.policies["pusher"].act(obs[0]), rtol=1e-5)


@pytest.mark.slow
def test_a_frozen_policy_keeps_the_weights_of_its_checkpoint_through_a_resume():
    first = rlkit.train(UNLIKE, keys({"stop.iterations": 1}, B=40), run_dir="first")
    old = {"old": {"agents": "picker_1", "frozen": True, "checkpoint": "first"}}
    options = {"multi_agent.policies": old, "stop.iterations": 1, "seed": 1}
    second = rlkit.train(UNLIKE, keys(options, B=40), run_dir="second")
    third = rlkit.train(None, {"resume": "second", "stop.iterations": 2})
    assert third.metrics["agent_steps_total"] == 2 * 2 * 40

    def of(result, policy):
        return weights(result.policies[policy]._model)

    torch.testing.assert_close(of(third, "old"), of(first, "picker"), rtol=0, atol=0)
    head = "body.policy_head.weight"
    assert not torch.equal(of(third, "picker_0")[head], of(second, "picker_0")[head])


@pytest.mark.slow
def test_workers_change_no_weight():
    def trained(**split):
        with loop_for("mpe2:mpe/simple_adversary-v3", B=101, epochs=1, **split) as loop:
            iterate(loop)
            return {name: weights(model) for name, model in loop.models.items()}

    torch.testing.assert_close(trained(N=2, workers=2), trained(N=4, workers=0), rtol=0, atol=0)


def test_a_bad_step_names_its_agent():
    class Poisoned(Unlike):
        def step(self, actions):
            observations, rewards, *rest = super().step(actions)
            return observations, rewards | {"picker_1": np.nan}, *rest

    with (
        rlkit.Trainer(Poisoned, keys()) as trainer,
        pytest.raises(
            rlkit.TrainingError, match="copy 0, for the agent picker_1, the reward is nan"
        ),
    ):
        trainer.step()

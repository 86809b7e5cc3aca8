"""Runs that start from another run's weights."""

from functools import partial
from pathlib import Path

import pytest
import torch
from gymnasium import spaces

import rlkit
from rlkit.tracking.run_dir import RunDir, read_json
from tests.helpers import (
    cli,
    collect,
    iterate,
    keys,
    learner_of,
    loop_for,
    loop_of,
    make_job,
    on_backend,
    saved_policy,
    weights,
)
from tests.teams import Rendezvous, Scripted
from tests.toys import Counter, Sampled

SMALL = keys(B=8, N=2, epochs=1)
SAC = keys({"algorithm.name": "sac", "env.id": "Pendulum-v1", "env.normalize_obs": True}, B=8) | {
    "algorithm.num_steps_sampled_before_learning_starts": 8,
    "algorithm.steps_per_iteration": 24,
    "model.fcnet_hiddens": [8],
}
DQN = SAC | {"algorithm.name": "dqn", "env.id": Scripted}


def files_of(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.mark.slow
def test_a_warm_start_takes_every_network_and_no_counter():
    source = rlkit.train(None, SAC | {"stop.iterations": 2})
    before, saved = files_of(source.run_dir), saved_policy(source.checkpoint)
    with rlkit.Trainer(None, SAC | {"init_from": source.run_dir, "seed": 1}) as trainer:
        started = saved_policy(trainer.save())
        assert trainer.step()["timesteps_total"] == 24
    networks = [n for n in saved if n.startswith("networks/") and not n.endswith("optimizer")]
    assert len(networks) == 3
    for name in ("model", "obs_moments", *networks):
        torch.testing.assert_close(started[name], saved[name], rtol=0, atol=0)
    assert (started["updates"], started["optimizer"]["steps"]) == (0, 0)
    assert files_of(source.run_dir) == before
    origin = read_json(RunDir(trainer.run_dir).record)["tags"]["init_from"]
    assert origin == f"{source.run_dir}, iteration 2, step 48"


def test_other_shapes_are_named_or_left_out(capsys):
    source = rlkit.train("CartPole-v1", SMALL | {"stop.iterations": 1})
    settings = SMALL | {"init_from": source.checkpoint, "seed": 1}
    with pytest.raises(
        rlkit.ConfigError, match=r"the action was Discrete\(2\) and is Discrete\(3\)"
    ):
        rlkit.Trainer("Acrobot-v1", settings)
    with rlkit.Trainer("Acrobot-v1", settings | {"init_strict": False}) as trainer:
        now, then = (saved_policy(path)["model"] for path in (trainer.save(), source.checkpoint))
    notice = capsys.readouterr().err
    for name in (name for name in now if name.startswith("body.")):
        assert (name in notice) != (now[name].shape == then[name].shape)
        assert name in notice or torch.equal(now[name], then[name])


@pytest.mark.slow
def test_a_warm_started_run_resumes_without_its_source():
    source = rlkit.train("CartPole-v1", SMALL | {"stop.iterations": 1}).checkpoint
    tuned = rlkit.train("CartPole-v1", SMALL | {"init_from": source, "stop.iterations": 1})
    with pytest.raises(rlkit.ConfigError, match="trained with other settings"):
        rlkit.Trainer("CartPole-v1", {"init_from": source, "model.fcnet_activation": "relu"})
    source.unlink()
    assert len(rlkit.train(None, {"resume": tuned.run_dir, "stop.iterations": 2}).history) == 2


@pytest.mark.slow
def test_every_policy_of_a_team_starts_warm():
    settings = SMALL | {"env.id": "tests.teams:Unlike", "stop.iterations": 1}
    source = rlkit.train(None, settings)
    with rlkit.Trainer(None, settings | {"init_from": source.run_dir, "seed": 1}) as trainer:
        now, then = (torch.load(path)["policies"] for path in (trainer.save(), source.checkpoint))
    assert len(now) == 2
    for name in now:
        torch.testing.assert_close(now[name]["model"], then[name]["model"], rtol=0, atol=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "paths"),
    [
        ({}, {}),
        ({"fast_path": False}, {}),
        ({"optimizer.name": "torch.optim:Adagrad"}, {}),
        ({"model.use_lstm": True, "model.max_seq_len": 4}, {}),
        ({}, {"learner": "cuda_graph"}),
    ],
    ids=str,
)
def test_frozen_layers_keep_their_warm_weights(settings, paths):
    def on_run_start(run):
        run.model.body.trunk.requires_grad_(False)

    settings = SMALL | settings | {"optimizer.weight_decay": 0.1}
    source = rlkit.train("CartPole-v1", settings | {"stop.iterations": 1}).checkpoint
    job = make_job(
        "CartPole-v1", settings | {"init_from": str(source), "callbacks": [on_run_start]}
    )
    with loop_of(on_backend(job, **paths)) as loop:
        loop.start()
        for _ in range(3):
            iterate(loop)
        now, then = weights(learner_of(loop).model), saved_policy(source)["model"]
    for name in (name for name in now if name.startswith("body.")):
        assert torch.equal(now[name], then[name]) == name.startswith("body.trunk.")


def team(checkpoint=None, frozen=False):
    first = {"agents": Rendezvous().possible_agents[0], "checkpoint": checkpoint, "frozen": frozen}
    return {"env.id": Rendezvous, "multi_agent.policies": {"first": first}}


@pytest.mark.slow
@pytest.mark.parametrize("settings", [DQN, SAC], ids=["dqn", "sac"])
def test_a_warm_start_brings_the_critics_and_the_targets(settings):
    def named(checkpoint):
        if settings is SAC:
            return settings | team(checkpoint)
        policies = {"first": {"agents": "b", "checkpoint": checkpoint}}
        return settings | {"multi_agent.policies": policies}

    source = rlkit.train(overrides=named(None) | {"stop.iterations": 4})
    saved = torch.load(source.checkpoint)["policies"]["first"]
    with loop_for(settings=named(str(source.run_dir)) | {"seed": 1}) as loop:
        added = loop.learners["first"].networks.added
    expected = {"target": "model", "critics": "networks/critics", "targets": "networks/critics"}
    assert expected.keys() & added.keys()
    for name in expected.keys() & added.keys():
        torch.testing.assert_close(dict(added[name].state_dict()), dict(saved[expected[name]]))


@pytest.mark.slow
def test_weights_of_another_activation_are_refused_as_a_start():
    base = keys({"stop.iterations": 1}, B=50)
    rlkit.train(overrides=base | team() | {"model.fcnet_activation": "relu"}, run_dir="old")
    with pytest.raises(rlkit.ConfigError, match=r"model.fcnet_activation: relu -> tanh"):
        rlkit.train(overrides=base | team(str(Path("old"))))


def spaced(force=1, name="pos"):
    seen = spaces.Dict({name: spaces.Box(-1, 1, (2,)), "speed": spaces.Box(-1, 1, (2,))})
    return Sampled(seen, spaces.Box(-force, force, (1,)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"force": 4}, r"the action was Box\(-1.*is Box\(-4"),
        ({"name": "xy"}, r"\['pos'\] was Box.*absent"),
    ],
)
def test_a_policy_is_refused_other_bounds_and_other_keys(change, message):
    options = keys({"env.id": f"{__name__}:spaced", "stop.iterations": 1}, B=16)
    rlkit.train(None, options, run_dir="run")
    for use in (
        options | {"init_from": "run", "env.kwargs": change},
        {"resume": "run", "stop.iterations": 2, "env.kwargs": change},
        options | {"evaluation.every_iterations": 1, "evaluation.env": {"kwargs": change}},
    ):
        with pytest.raises(rlkit.ConfigError, match=message):
            rlkit.train(None, use)


@pytest.mark.slow
def test_evaluate_refuses_other_bounds():
    rlkit.train(f"{__name__}:spaced", keys({"stop.iterations": 1}, B=16), run_dir="run")
    refused = cli("command=evaluate", "checkpoint=run", "env.kwargs.force=4", expect=2)
    assert "the action was Box(-1" in refused.stderr


@pytest.mark.parametrize("strict", [True, False])
def test_weights_for_other_heads_are_refused_with_the_reason(strict):
    rlkit.train("Pendulum-v1", keys({"stop.iterations": 1}, B=16), run_dir="run")
    options = keys({"algorithm.name": "sac", "init_from": "run", "init_strict": strict})
    with pytest.raises(rlkit.ConfigError, match=r"holds the actor_critic.*do not fit") as refusal:
        rlkit.train("Pendulum-v1", options)
    assert "init_strict" not in str(refusal.value)


def test_a_critic_keeps_the_units_that_it_learned_in():
    env, scaled = partial(Counter, 5), {"env.normalize_reward": True, "stop.iterations": 1}
    rlkit.train(env, keys({"stop.iterations": 1}, B=16), run_dir="raw")
    with loop_for(env, scaled | {"init_from": "raw"}, B=16) as loop:
        loop.learners["default"].learn(batch := collect(loop), batch.size)
        assert (batch["reward"] == 1).all()
    rlkit.train(env, keys(scaled, B=16), run_dir="scaled")
    with pytest.raises(rlkit.ConfigError, match="scaled units"):
        rlkit.train(env, keys({"init_from": "scaled"}))

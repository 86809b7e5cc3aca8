"""Policies with settings of their own, saved opponents and scripted ones."""

import shutil

import numpy as np
import pytest
import torch

import rlkit
from tests.games import TIC_TAC_TOE, HigherWins, Script, first_legal, middling
from tests.helpers import cli, keys, make_job
from tests.teams import Rendezvous, Scripted

ONE = {"stop.iterations": 1}


def own(**policies):
    return {"multi_agent.policies": policies}


@pytest.mark.slow
def test_two_learning_rates_models_and_algorithms():
    changes = {"algorithm": {"name": "a2c"}, "model": {"fcnet_hiddens": [3]}}
    options = own(b={"agents": "b", "optimizer": {"lr": "25e-2"}, **changes})
    result = rlkit.train(Scripted, keys(options | ONE, B=40, N=1, epochs=3))
    assert [result.metrics[f"policy/{name}/batch/updates"] for name in "ab"] == [3, 1]
    assert [result.metrics[f"policy/{name}/train/lr"] for name in "ab"] == [5e-4, 0.25]
    for name, width in {"a": 64, "b": 3}.items():
        loaded = rlkit.load_policy(result.checkpoint, policy=name)
        assert loaded._model.body.value_head.in_features == width


@pytest.mark.slow
def test_ppo_against_dqn_from_a_preset_and_a_resume():
    options = own(q={"agents": "o", "algorithm": "dqn"}) | {"stop.iterations": 2}
    rlkit.train(HigherWins, keys(options, B=800, epochs=2), run_dir="run")
    row = rlkit.train(None, {"resume": "run", "stop.iterations": 3}).metrics
    assert (row["batch/requested"], row["batch/realized"]) == (800, 800)
    assert (row["policy/x/batch/realized"], row["policy/q/batch/realized"]) == (400, 64)
    assert row["policy/q/batch/updates"] == 400 * 16 / 64
    assert row["policy/q/episode/win_rate"] == row["policy/x/episode/loss_rate"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "trained_with",
    [
        {
            "model.fcnet_activation": "relu",
            "model.use_lstm": True,
            "model.max_seq_len": 4,
            "env.normalize_obs": True,
        },
        {"algorithm.name": "dqn", "algorithm.dueling": False, "algorithm.steps_per_iteration": 8},
        {"multi_agent.critic": "central", "multi_agent.self_play.enabled": True},
    ],
    ids=["model", "heads", "critic"],
)
def test_a_saved_opponent_is_built_from_its_own_config(trained_with):
    def answer(policy):
        policy.reset()
        return policy.distribution(np.array([1, 1, 0], np.float32)).params

    first = rlkit.train(Script, keys(trained_with | ONE, B=20), run_dir="old")
    options = own(old={"agents": "o", "frozen": True, "checkpoint": "old"})
    options |= {"model.fcnet_hiddens": [5], "strict": True}
    rlkit.train(Script, keys(options | ONE, B=20), run_dir="new")
    shutil.rmtree("old")
    rlkit.train(None, {"resume": "new", "stop.iterations": 2})
    assert torch.equal(answer(rlkit.load_policy("new", policy="old")), answer(first.policy))


def test_the_run_follows_the_trained_side():
    options = own(bot={"agents": "o", "player": middling}) | {"optimizer.lr": 0.01}
    options |= {"stop.episode_return_mean": 0.9, "stop.iterations": 20}
    result = rlkit.train(HigherWins, keys(options, B=100))
    first, last = result.history[0], result.metrics
    assert result.stop_reason == "stop.episode_return_mean"
    assert first["episode/return_mean"] == pytest.approx(
        first["episode/win_rate"] - first["episode/loss_rate"]
    )
    assert last["policy/bot/episode/return_mean"] == -last["episode/return_mean"]
    assert last["policy/x/episode/against_bot/win_rate"] == last["policy/bot/episode/loss_rate"]


@pytest.mark.slow
def test_random_play_has_tic_tac_toes_known_odds():
    """Two uniform players: 737/1260 for the first, and 8/63 for a draw."""
    options = own(bot={"agents": "player_2", "player": "random"}) | {"evaluation.episodes": 1500}
    with rlkit.Trainer(TIC_TAC_TOE, keys(options | {"evaluation.deterministic": False})) as trainer:
        played = trainer.evaluate()  # an untrained policy is all but uniform
    assert played["evaluation/win_rate"] == pytest.approx(737 / 1260, abs=0.04)
    assert played["evaluation/draw_rate"] == pytest.approx(8 / 63, abs=0.03)


def test_a_player_in_a_parallel_env_is_given_what_it_asks_for():
    seen = set()

    def mirror(observation, agent, rng):
        seen.add((agent, type(rng)))
        return observation

    for player in (mirror, "random"):
        with rlkit.Trainer(
            Rendezvous, keys(own(bot={"agents": "right", "player": player}), B=16)
        ) as trainer:
            assert trainer.step()["batch/agent_steps"] == 16
    assert seen == {("right", np.random.Generator)}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"optimizer": {"lrr": 1}}, "policies.mine: There is no key optimizer.lrr"),
        ({"optimizer": {"lr": -1}}, "policies.mine.optimizer.lr=-1"),
        ({"algorithm": {"tau": 0.1}}, "policies.mine: algorithm.name=ppo does not use"),
        ({"algorithm": {"train_batch_size": 7}}, "train_batch_size=7 and 2048"),
        ({"player": "random", "checkpoint": "."}, "a player, which has no checkpoint"),
        ({"player": "randm"}, "a player is random, or"),
        ({"player": lambda observation, board: 0}, "should take the observation"),
        ({"frozen": True, "optimizer": {"lr": 1}}, "mine.optimizer.lr=1.0 has no effect"),
    ],
)
def test_mistakes(changes, message):
    with pytest.raises(rlkit.ConfigError, match=message):
        make_job(Script, own(mine={"agents": "o", **changes}) | {"strict": True})


def test_a_preset_that_does_not_exist():
    with pytest.raises(rlkit.ConfigError, match=r"policies.q.algorithm=DQN: .* Did you mean dqn"):
        rlkit.train(Script, own(q={"agents": "o", "algorithm": "DQN"}))


def test_an_illegal_move_names_its_player():
    options = own(bot={"agents": "player_1", "player": lambda observation: 0})
    with pytest.raises(rlkit.TrainingError, match=r"bot.player=.* chose 0 for player_1, not one"):
        rlkit.train(TIC_TAC_TOE, keys(options))


@pytest.mark.slow
def test_a_checkpoint_alone_imports_no_player():
    options = own(bot={"agents": "player_1", "player": first_legal}) | ONE
    shutil.copy(rlkit.train(TIC_TAC_TOE, keys(options, B=20)).checkpoint, "alone.pt")
    arguments = "command=evaluate", "checkpoint=alone.pt", f"env.id={TIC_TAC_TOE}"
    assert "player=tests.games:first_legal. If you trust" in cli(*arguments, expect=2).stderr

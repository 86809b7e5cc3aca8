"""A row is one decision, with all that was paid until the next."""

from collections import Counter
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import rlkit
from rlkit.planning.text import describe_plan
from rlkit.training.devices import with_sizes
from tests.cases import SOMETIMES
from tests.games import TIC_TAC_TOE, Script
from tests.helpers import collect, iterate, keys, learner_of, loop_for, make_job, model_of, weights

DQN = {"algorithm.name": "dqn", "algorithm.num_steps_sampled_before_learning_starts": 8}
DQN |= {"algorithm.steps_per_iteration": 24}


def value(loop, *observation):
    rows = {"obs": torch.tensor([observation]).float(), "age": torch.zeros(1).int()}
    return model_of(loop)(rows).value.item()


def rows_of(batch):
    columns = batch["obs"].astype(int).tolist(), batch["reward"], batch["terminated"], batch["age"]
    return [(*obs, *rest) for obs, *rest in zip(*columns, strict=True)]


def test_three_moves_by_hand():
    options = {"algorithm.gamma": 0.5, "algorithm.gae_lambda": 1}
    with loop_for(Script, options | {"algorithm.normalize_advantages": False}, B=4, N=1) as loop:
        batch = collect(loop)
        assert rows_of(batch) == [
            (0, 0, 0, 0.25 + 0.5, False, 0),
            (0, 2, 0, 1, True, 1),
            (0, 0, 1, 0.25 + 0.5, False, 0),  # whole, now that x is to move again
            (1, 1, 0, 0.125 - 1, True, 0),  # the 2 came before o had decided anything
        ]
        to_move = [value(loop, 0, 2, game) for game in (0, 1)]
        assert batch["next_value"].tolist() == pytest.approx([to_move[0], 0, to_move[1], 0], 1e-5)
        learner_of(loop).postprocessor.add_advantages(batch, None)
        targets = [0.75 + 0.5 * 1, 1, 0.75 + 0.5 * to_move[1], -0.875]
        assert batch["value_target"].tolist() == pytest.approx(targets, 1e-5)
        assert (1, 1, 1, -0.875, True, 0) in rows_of(collect(loop))  # it was open, and has waited


@pytest.mark.parametrize(
    ("env", "options"), [(partial(Script, ends="truncations"), {}), (Script, {"env.horizon": 2})]
)
def test_a_game_that_is_cut_short_bootstraps_every_agent_from_its_own_view(env, options):
    moves = options.get("env.horizon", 3)
    with loop_for(env, options, B=moves, N=1) as loop:
        batch = collect(loop)
        ends = batch["next_value"][batch["truncated"]].tolist()
        assert ends == pytest.approx([value(loop, agent, moves, 0) for agent in (0, 1)], 1e-5)


@st.composite
def scripts(draw):
    pay = st.dictionaries(st.sampled_from("xoz"), st.integers(-3, 3))
    turns = draw(st.lists(st.tuples(st.sampled_from("xoz"), pay), min_size=1, max_size=7))
    return [("x", {"o": 0, "z": 0}), *turns]


def expected_rows(turns, trained):
    """By move, the slow way."""
    rows = {}
    for move, (who, _) in enumerate(turns):
        later = [t for t in range(move + 1, len(turns)) if turns[t][0] == who]
        paid = sum(pay.get(who, 0) for _, pay in turns[move : min(later, default=None)])
        earlier = sum(other == who for other, _ in turns[:move])
        rows |= {move: (paid, not later, earlier)} if who in trained else {}
    return rows


@pytest.mark.slow
@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    scripts(),
    st.integers(1, 20),
    st.integers(1, 4),
    st.sampled_from([{}, {"frozen": True}, {"player": "random"}]),
    st.booleans(),
    SOMETIMES,
)
def test_every_decision_is_trained_once_in_exact_batches(turns, size, copies, other, overlap, fast):
    options = {"multi_agent.policies": {"other": {"agents": "o", **other}}}
    expected, rows = expected_rows(turns, "xz" if other else "xoz"), []
    options |= {"sampler.overlap": overlap, "fast_path": fast}
    with loop_for(partial(Script, turns), options, B=size, N=copies) as loop:
        for _ in range(8):
            batches = loop.collect().batches.values()
            assert sum(batch.size for batch in batches) == size
            rows += [row for batch in batches for row in rows_of(batch)]
    assert all(row[3:] == expected[row[1]] for row in rows)
    assert max(Counter(row[:3] for row in rows).values()) == 1
    for agent, move, game, *_ in rows:  # so none before it has been skipped
        own = [m for m in expected if turns[m][0] == turns[move][0]]
        before = (own[own.index(move) - 1], game - (move == own[0]))
        assert before[1] % 1000 == 999 or (agent, *before) in {row[:3] for row in rows}


def test_an_agent_that_is_knocked_out_and_one_that_never_moves():
    turns = [("x", {}), ("o", {"x": -1}), ("o", {"o": 1, "z": 5})]
    options = {"multi_agent.sharing": "separate", "env.info_keys": ["move"]}
    with loop_for(partial(Script, turns, out={2: "x"}), options, B=6, N=2) as loop:
        sample = loop.collect()
        assert rows_of(sample.batches["x"]) == [(0, 0, game, -1, True, 0) for game in (0, 1000)]
        assert sample.batches["o"]["info.move"].tolist() == [2, 3] * 2
        loop.learn(sample)
        row = loop.end_iteration()
    assert [row[f"policy/{name}/episode/return_mean"] for name in "xoz"] == [-1, 1, 5]
    assert [row[f"policy/{name}/episode/win_rate"] for name in "xoz"] == [0, 0, 1]
    assert row["policy/o/episode/against_x/win_rate"] == 1


def test_the_metrics_count_decisions():
    options = {"stop.timesteps_total": 10, "evaluation.every_iterations": 9}
    result = rlkit.train(Script, keys(options, B=4, N=1))
    columns = "timesteps_total", "batch/realized", "batch/decisions", "batch/carried"
    rows = [[row[name] for name in columns] for row in result.history]
    assert rows == [[4, 4, 5, 0], [8, 4, 4, 1], [12, 4, 3, 1]]
    assert result.plan["budget"]["last_timestep"] == 12
    assert ["batch/logp_error" in row for row in result.history] == [True, False, False]
    for kind in ("episode", "evaluation"):  # x gets 1.75, and o 1.125
        assert result.metrics[f"policy/shared/{kind}/as_x/win_rate"] == 1
        assert result.metrics[f"policy/shared/{kind}/as_o/loss_rate"] == 1
        assert result.metrics[f"policy/shared/{kind}/return_mean"] == (1.75 + 1.125) / 2


def test_whole_games():
    with rlkit.Trainer(Script, keys(B=7, N=2, mode="complete_episodes")) as trainer:
        row = trainer.step()
    assert (row["batch/realized"], row["batch/episodes"], row["batch/carried"]) == (12, 4, 0)


@pytest.mark.parametrize("memory", ["lstm", "attention"])
def test_memory_lasts_from_turn_to_turn_and_over_the_cuts(memory):
    with loop_for(TIC_TAC_TOE, {"model.memory": memory}, B=23, N=2, L=3, workers=0) as loop:
        for _ in range(3):
            batch = collect(loop)
            assert max(m.logp_error() for m in learner_of(loop).one_epoch(batch)) < 1e-5
    assert batch["age"].max() > 1


def test_replay_draws_whole_decisions():
    with loop_for(Script, DQN | {"algorithm.gamma": 0.5}, B=64, N=3) as loop:
        row, draw = iterate(loop), learner_of(loop).draw()
    assert (row["timesteps_total"], row["batch/realized"]) == (24, 64)
    moves = draw.rows["obs"][:, 1].int().tolist()
    found = {*zip(moves, draw.reward.tolist(), draw.discount.tolist(), strict=True)}
    assert found == {(0, 0.75, 0.5), (1, -0.875, 0), (2, 1, 0)}
    step = (draw.next_rows["obs"] - draw.rows["obs"])[draw.discount > 0]
    assert step.unique(dim=0).tolist() == [[0, 2, 0]]


@pytest.mark.slow
def test_workers_change_no_weight():
    def trained(**split):
        league = {"multi_agent.self_play": {"enabled": True, "snapshot_every": 1}}
        with loop_for(TIC_TAC_TOE, league, B=51, epochs=1, **split) as loop:
            for _ in range(3):
                iterate(loop)
            return weights(model_of(loop))

    torch.testing.assert_close(trained(N=4, workers=0), trained(N=2, workers=2), rtol=0, atol=0)


def test_a_lost_worker_costs_only_its_open_decisions():
    with loop_for(partial(Script, dies_at=6), B=7, N=1, workers=1) as loop:
        batch = collect(loop)
    assert batch["reward"].tolist() == [0.75, 1, 0.75, 0.75, 1, -0.875, -0.875]
    assert np.flatnonzero(batch["truncated"]).tolist() == [2]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "kwargs"),
    [
        ("pettingzoo:classic/connect_four-v3", {}),
        ("pettingzoo:classic/leduc_holdem-v4", {}),
        ("shimmy:OpenSpielCompatibilityV0", {"game_name": "tic_tac_toe"}),
    ],
)
def test_published_games_train_as_they_are(env, kwargs, caplog):
    options = {"env.kwargs": kwargs, "multi_agent.sharing": "separate"}
    with loop_for(env, options, B=300, workers=0) as loop:
        row = iterate(loop)
        assert loop.plan.paths.learner == "native"
    first, second = (row[f"policy/player_{seat}/episode/return_mean"] for seat in (0, 1))
    assert (row["batch/realized"], row["episode/return_mean"], first + second) == (300, 0, 0)
    assert row["policy/player_0/episode/return_std"] > 0
    assert "llegal" not in caplog.text


@pytest.mark.slow
def test_a_small_board_is_an_image_only_on_request():
    def plan(encoder):
        job = make_job(TIC_TAC_TOE, {"model.encoder": encoder}, workers=0)
        return describe_plan(with_sizes(job).plan, "")

    assert "policy 18 > 64" in plan("auto")
    assert "exactly 2048 decisions" in plan("auto")
    assert "policy 2x3x3 > conv 16" in plan("cnn")

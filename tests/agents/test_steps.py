"""Which rows several agents give, and how they are counted."""

from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import rlkit
from tests.cases import SOMETIMES
from tests.helpers import iterate, keys, loop_for
from tests.teams import Scripted

SEPARATE = {"multi_agent.sharing": "separate"}
COMES_BACK = {"a": [(0, 3, "terminated"), (5, 8, "left")], "b": [(0, 10, "truncated")]}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("memory", "size", "realized", "dropped"),
    [(False, 4, 8, 2), (False, 2, 10, 1), (True, 9, 9, 1)],
)
def test_env_steps_count_only_if_one_of_their_rows_is_trained(memory, size, realized, dropped):
    """a has steps 0 to 2 and b steps 0 to 9. Unshuffled, it is their last ones that are dropped."""
    options = {"algorithm.last_minibatch": "drop", "algorithm.shuffle_sequences": False}
    options |= {"model.use_lstm": True, "model.max_seq_len": 3} if memory else {}
    with rlkit.Trainer(Scripted, keys(SEPARATE | options, B=10, N=1, M=size)) as trainer:
        row = trainer.step()
    assert (row["batch/realized"], row["batch/dropped"]) == (realized, dropped)
    assert row["batch/env_steps"] == 10


def test_only_the_truncated_agent_bootstraps():
    with loop_for(Scripted, SEPARATE, B=10, N=1) as loop:
        for model in loop.models.values():
            torch.nn.init.zeros_(model.body.value_head.weight)
            torch.nn.init.constant_(model.body.value_head.bias, 7)
        sample = loop.collect()
        assert sample.batches["a"]["next_value"].tolist() == [7, 7, 0]
        assert sample.batches["b"]["next_value"].tolist() == [7] * 10
        assert sample.batches["b"].bootstrap_rows()[1].tolist() == [[1, 10]]
        loop.learn(sample)
        metrics = loop.end_iteration()
    expected = {
        "batch/realized": 10,
        "batch/env_steps": 10,
        "batch/agent_steps": 13,
        "timesteps_total": 10,
        "agent_steps_total": 13,
        "batch/episodes": 1,
        "batch/updates": 20,
        "policy/a/batch/realized": 3,
        "policy/a/batch/env_steps": 3,
        "policy/b/batch/agent_steps": 10,
        "episode/length_mean": 10,
        "episode/return_mean": 3 * 1 + 10 * 2,
        "policy/a/episode/return_mean": 3,
    }
    assert {name: metrics[name] for name in expected} == expected


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("critic", ["independent", "central"])
@pytest.mark.parametrize("memory", ["use_lstm", "use_attention"])
def test_an_agent_that_comes_back_starts_afresh(critic, memory):
    options = SEPARATE | {f"model.{memory}": True, "multi_agent.critic": critic}
    with loop_for(partial(Scripted, COMES_BACK), options, B=20, N=1, L=4) as loop:
        iterate(loop)
        sample = loop.collect()
        a = sample.batches["a"]
        assert a["obs"][:, 1].tolist() == [0, 1, 2, 5, 6, 7] * 2
        assert a["age"].tolist() == [0, 1, 2] * 4
        assert a["truncated"].tolist() == [0, 0, 0, 0, 0, 1] * 2  # it left without a word
        env = loop.sampler.collectors[0].spec.env
        newcomer = rlkit.Policy(loop.models["a"], env)
        expected = newcomer.distribution(np.array([0, 5.0])).params
        np.testing.assert_allclose(a["dist_params"][3], expected[0], atol=1e-6)
        loop.learn(sample)
        assert loop.end_iteration()["policy/a/batch/logp_error"] < 1e-4


def test_only_a_central_critic_sees_the_state():
    options = {"multi_agent.critic": "central"}
    with loop_for(Scripted, options, B=10, N=1) as loop:
        batch, model = loop.collect().batches["shared"], loop.models["shared"]
    assert batch["obs"][:3].tolist() == [[0, 0, 100], [0, 1, 101], [0, 2, 102]]
    assert batch.bootstrap_rows()[1].tolist() == [[1, 10, 110]]
    obs = torch.tensor([[0, 1, 0.0], [0, 1, 1.0]])
    distribution, value, _ = model({"obs": obs, "age": torch.zeros(2)})
    assert torch.equal(*distribution.params)
    assert value[0] != value[1]


@pytest.mark.slow
@settings(max_examples=20)
@given(
    size=st.integers(1, 60),
    copies=st.integers(1, 5),
    unit=st.sampled_from(["env_steps", "agent_steps"]),
    sharing=st.sampled_from(["shared", "separate"]),
    fast_path=SOMETIMES,
)
def test_the_batch_is_exact_in_either_unit(size, copies, unit, sharing, fast_path):
    envs = []

    def make():
        envs.append(Scripted(COMES_BACK | {"c": [(2, 7, "terminated")]}))
        return envs[-1]

    options = {"count_steps_by": unit, "multi_agent.sharing": sharing, "fast_path": fast_path}
    with loop_for(make, options, B=size, N=copies, epochs=1) as loop:
        rows = [iterate(loop) for _ in range(4)]
    present = [2, 2, 3, 2, 2, 3, 3, 2, 1, 1]
    taken = sum(present[step % 10] for env in envs for step in range(env.steps))
    assert rows[-1]["timesteps_total"] == sum(env.steps for env in envs)
    held = sum(c.held.sum() for c in loop.sampler.collectors if c.held is not None)
    assert rows[-1]["agent_steps_total"] + sum(r["batch/surplus"] for r in rows) + held == taken
    for row in rows:
        assert row["batch/realized"] == row[f"batch/{unit}"] == size
        assert row["batch/surplus"] < (3 if unit == "agent_steps" else 1)
        trained = [n for name, n in row.items() if name.endswith("/batch/realized")]
        assert sum(trained) == row["batch/agent_steps"]


@pytest.mark.parametrize(("unit", "env_steps"), [("env_steps", 60), ("agent_steps", 40)])
def test_whole_episodes(unit, env_steps):
    options = {"count_steps_by": unit}
    with rlkit.Trainer(Scripted, keys(options, B=50, N=2, mode="complete_episodes")) as trainer:
        row = trainer.step()
    assert (row["batch/env_steps"], row["batch/agent_steps"]) == (env_steps, 1.3 * env_steps)


@pytest.mark.slow
@pytest.mark.parametrize(("mode", "size"), [("truncate_episodes", 25), ("complete_episodes", 30)])
def test_a_lost_worker_costs_no_step_and_scores_no_episode(mode, size):
    options = {"env.kwargs": {"dies_at": 22}}
    with loop_for("tests.teams:Scripted", options, B=25, N=1, workers=1, mode=mode) as loop:
        sample = loop.collect()
        batch = sample.batches["shared"]
        loop.learn(sample)
        row = loop.end_iteration()
    assert (row["batch/realized"], row["sampler/restarts"]) == (size, 1)
    assert row["episode/return_mean"] == 23
    starts = np.flatnonzero(batch["age"] == 0)
    assert batch["last"][starts[1:] - 1].all()
    assert (batch["obs"][:, 1] == batch["age"]).all()


class Onlooker:
    def __init__(self, seen):
        self.seen = seen

    @rlkit.hookimpl
    def postprocess_trajectory(self, trajectory, run):
        others = {agent: dict(columns) for agent, columns in trajectory.others.items()}
        self.seen.append((run.policy_name, trajectory.agent, others))
        trajectory["reward"] += sum(other["reward"] for other in others.values())

    @rlkit.hookimpl
    def on_episode_end(self, episode):
        return {episode.agent: episode.length}


def test_a_callback_sees_the_other_agents_frozen_or_not():
    seen = []
    options = {
        "multi_agent.policies": {"old": {"agents": "a", "frozen": True}},
        "callbacks": [f"{__name__}:Onlooker"],
        "callback_config": {"Onlooker": {"seen": seen}},
    }
    with loop_for(partial(Scripted, COMES_BACK), options, B=20, N=2, F=6) as loop:
        iterate(loop)
        seen.clear()
        loop.learn(sample := loop.collect())
        loop.add_callback_metrics(metrics := loop.end_iteration())
    assert [(policy, agent, list(others)) for policy, agent, others in seen] == [
        ("b", "b", ["a"])
    ] * 4
    first, second = seen[2][2]["a"], seen[3][2]["a"]
    assert [*first["present"], *second["present"]] == [1, 1, 1, 0, 0, 1, 1, 1, 0, 0]
    assert [*first["obs"][:, 1], *second["obs"][:, 1]] == [0, 1, 2, 0, 0, 5, 6, 7, 0, 0]
    assert sample.batches["b"]["reward"].tolist() == [3, 3, 3, 2, 2, 3, 3, 3, 2, 2] * 2
    assert (metrics["policy/b/Onlooker/b"], metrics["batch/agent_steps"]) == (10, 20)


def test_replay_counts_agent_steps_or_says_why_it_cannot_count_env_steps():
    options = {
        "algorithm.name": "dqn",
        "algorithm.num_steps_sampled_before_learning_starts": 0,
        "algorithm.steps_per_iteration": 20,
        "algorithm.replay_ratio": 4,
    }
    by_agent = options | {"count_steps_by": "agent_steps"}
    with rlkit.Trainer(Scripted, keys(by_agent, B=8, N=1)) as trainer:
        row = trainer.step()
    assert [row[f"policy/shared/batch/{n}"] for n in ("new_steps", "updates")] == [26, 13]
    with (
        rlkit.Trainer(Scripted, keys(options, B=8, N=1)) as trainer,
        pytest.raises(rlkit.TrainingError, match="Set count_steps_by=agent_steps"),
    ):
        trainer.step()

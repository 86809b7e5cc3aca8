"""Memory with replay, against models that are stepped through whole episodes one row at a time."""

from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

import rlkit
from rlkit import testing
from rlkit.cli.export import export
from rlkit.envs.builtin.memory_tasks import Recall
from rlkit.planning.text import describe_plan
from tests.combinations import Gru
from tests.helpers import (
    invocation,
    iterate,
    keys,
    learner_of,
    loop_for,
    make_job,
    model_of,
    weights,
)
from tests.toys import Counter, Ledger, Numbered, Sampled

STARTS = "algorithm.num_steps_sampled_before_learning_starts"
IDLE = {"algorithm.name": "dqn", STARTS: 10**6, "algorithm.steps_per_iteration": 90}
QUICK = {STARTS: 20, "algorithm.steps_per_iteration": 40, "model.fcnet_hiddens": [8]}
MEMORIES = {
    "lstm": {"model.use_lstm": True, "model.lstm_cell_size": 8, "model.lstm_use_prev_action": True},
    "gru": {"model.memory": "gru", "model.frame_stack": 2},
    "attention": {"model.use_attention": True, "model.attention_memory_training": 3},
    "hybrid": {"model.memory": "hybrid", "model.memory_config": {"window": 3}},
}


class Named(Numbered):
    """Its observation names the step, or the observation that an episode was cut at."""

    def step(self, action):
        observation, reward, terminated, truncated, info = super().step(action)
        return observation + np.float32([0, -0.5]) * truncated, reward, terminated, truncated, info


def scramble(module):
    with torch.no_grad():
        for parameter in module.parameters():
            parameter += 0.2 * torch.randn_like(parameter)


def fill(loop):
    """Each sampled episode's observations and actions, in order."""
    episodes, open_ones = [], {}
    while not loop.iteration_is_over():
        loop.learn(sample := loop.collect())
        (batch,) = sample.batches.values()
        for lane, age, obs, action in zip(
            *(batch[name] for name in ("lane", "age", "obs", "action")), strict=True
        ):
            if age == 0:
                open_ones[lane] = []
                episodes.append(open_ones[lane])
            open_ones[lane].append((obs, action))
        for end, obs in zip(*batch.bootstrap_rows(), strict=True):
            if batch["truncated"][end]:
                open_ones[batch["lane"][end]].append((obs, 0))
    return episodes


def replayed(loop, episodes):
    """By observation, the Q-values of a policy that is led through its episode."""
    policy, values = rlkit.Policy(model_of(loop), loop.sampler.collectors[0].spec.env), {}
    for episode in episodes:
        policy.reset()
        for obs, action in episode:
            values[tuple(obs)] = policy.distribution(obs).params[0, :-1]
            policy.act(obs)
            tape = policy._lanes.tape
            tape.write(tape.slots(policy._lanes.lanes, tape.cursor - 1), {"action": action})
    return values


def worst_gap(loop, values):
    draw, gaps = learner_of(loop).draw(), []
    for rows in (draw.rows, draw.next_rows):
        found = model_of(loop)(rows).distribution.params[:, :-1].detach()
        known = [(tuple(obs), q) for obs, q in zip(rows["obs"].numpy(), found, strict=True)]
        assert rows is draw.next_rows or all(obs in values for obs, _ in known)
        gaps += [(q - values[obs]).abs().max().item() for obs, q in known if obs in values]
    return max(gaps)


@pytest.mark.slow
@settings(max_examples=25)
@given(
    memory=st.sampled_from(list(MEMORIES)),
    lengths=st.lists(st.integers(1, 14), min_size=1, max_size=3),
    length=st.integers(1, 6),
    burn_in=st.integers(0, 4),
    n_step=st.integers(1, 3),
    size=st.sampled_from([24, 1000]),
)
def test_drawn_rows_get_the_outputs_of_their_whole_episodes(
    memory, lengths, length, burn_in, n_step, size
):
    options = IDLE | MEMORIES[memory] | {"model.burn_in": burn_in, "algorithm.n_step": n_step}
    options |= {"algorithm.buffer_size": size, "model.fcnet_hiddens": []}
    with loop_for(partial(Named, Ledger(lengths)), options, B=61, N=3, L=length) as loop:
        scramble(model_of(loop))
        assert worst_gap(loop, replayed(loop, fill(loop))) < 1e-3


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("memory", MEMORIES)
def test_a_burn_in_makes_up_for_states_from_older_weights(memory):
    gaps = {}
    for burn_in in (0, 6):
        options = IDLE | MEMORIES[memory] | {"model.burn_in": burn_in}
        with loop_for(partial(Named, Ledger([6])), options, B=60, N=3, L=2) as loop:
            episodes = fill(loop)
            scramble(model_of(loop))
            gaps[burn_in] = worst_gap(loop, replayed(loop, episodes))
    assert gaps[6] < 1e-3 < 0.02 < gaps[0]


def test_gradients_go_back_through_a_sequence_and_not_its_burn_in():
    with loop_for(Counter, IDLE | MEMORIES["lstm"], B=3, N=1, L=3) as loop:
        iterate(loop)
        rows = next(d.rows for d in iter(learner_of(loop).draw, None) if 9 < d.rows["age"][0] < 80)
        inputs = [rows[name].requires_grad_() for name in ("obs", "burn_in/obs")]
        own, before = torch.autograd.grad(model_of(loop)(rows).value[2], inputs, allow_unused=True)
    assert own.all()
    assert before is None


@pytest.mark.parametrize("memory", ["lstm", "attention"])
def test_a_critic_remembers_from_the_start_of_the_burn_in(memory):
    env = partial(Sampled, None, spaces.Box(-1, 1, (2,)))
    options = IDLE | MEMORIES[memory] | {"algorithm.name": "sac", "model.burn_in": 2}
    with loop_for(env, options | {"model.lstm_use_prev_action": False}, B=40, N=1, L=4) as loop:
        episodes, learner = fill(loop), learner_of(loop)
        scramble(critic := learner.algorithm.critics.module[0])
        rows = learner.draw().rows
        values = critic(learner.run.inputs(rows), rows["action"])
    pasts = {
        tuple(e[t][0]): [obs for obs, _ in e[: t + 1]] for e in episodes for t in range(len(e))
    }
    blank = torch.zeros(1, *np.shape(critic.memory.state_shift), critic.memory.state_width)
    for row, step in enumerate(rows["sequences/position"] // 10):
        seen = torch.from_numpy(np.stack(pasts[tuple(rows["obs"][row].numpy())][-3 - step :]))
        age = torch.arange(len(seen))[:, None]
        features = critic.memory(critic.encoder(seen)[:, None], age, blank)[0][-1]
        expected = critic.head(torch.cat([features, rows["action"][row, None]], 1))
        assert values[row].item() == pytest.approx(expected.item(), abs=1e-4)


def test_the_draw_is_exact_and_the_burn_in_is_counted_apart():
    options = MEMORIES["lstm"] | {"algorithm.name": "dqn", "model.burn_in": 3, STARTS: 1000}
    options |= {"algorithm.steps_per_iteration": 1000, "algorithm.buffer_size": 900}
    job = make_job(Counter, options, B=22, N=1, F=1000, L=5)
    assert "sequences of 4 x 5 + 1 x 2 steps, after 5 x 3 more" in describe_plan(job.plan, "")
    with loop_for(Counter, options, B=22, N=1, F=1000, L=5) as loop:
        row, ages = iterate(loop), learner_of(loop).draw().rows["age"]
    names = "realized", "sequences", "burn_in", "repeats", "replay_ratio"
    assert [row[f"batch/{name}"] for name in names] == [22, 5, 15, 0, 22 / 1000]
    assert [chunk.diff().unique().tolist() for chunk in ages.split(5)] == [[1]] * 5


def test_how_a_step_ended_does_not_change_its_odds():
    """Every other episode is truncated, and its last observation lies among the steps."""
    options = IDLE | MEMORIES["gru"] | {"algorithm.steps_per_iteration": 600}
    with loop_for(partial(Named, Ledger([6])), options, B=40_000, N=1, F=600, L=4) as loop:
        iterate(loop)
        rows = learner_of(loop).draw().rows
    assert (rows["obs"][:, 1] % 1 == 0).all()
    assert rows["terminated"].sum() / rows["truncated"].sum() == pytest.approx(1, abs=0.08)


def test_a_sequence_is_prioritised_by_its_errors_and_weighted_as_one():
    options = IDLE | MEMORIES["lstm"] | {"algorithm.prioritized_replay": True}
    options |= {"algorithm.prioritized_replay_alpha": 1, "algorithm.prioritized_replay_beta": 1}
    with loop_for(Counter, options, B=4, N=1, L=2) as loop:
        iterate(loop)
        learner = learner_of(loop)
        draw = learner.draw()
        draw.prioritize(torch.tensor([100.0, -300, 2, 2]))
        favoured, other = draw.rows["age"][::2].tolist()
        assert learner.buffer.priorities(np.array([favoured, other])) == pytest.approx([290, 2])
        draws = (learner.draw() for _ in range(100))
        draw = next(d for d in draws if d.rows["age"][0] == favoured != d.rows["age"][2])
    assert draw.weight.tolist() == pytest.approx([1 / 290, 1 / 290, 1, 1], rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "memory"), [("dqn", "attention"), ("sac", "lstm"), ("td3", "gru"), ("pqn", "lstm")]
)
def test_it_trains_resumes_and_is_the_same_on_workers(name, memory):
    env = partial(Sampled, None, None if "q" in name else spaces.Box(-1, 1, (2,)))
    options = MEMORIES[memory] | {"algorithm.name": name} | ({} if name == "pqn" else QUICK)
    options = keys(options, B=16, N=4, L=4)
    testing.check_checkpoint_round_trip(env, options)
    testing.check_acting_equals_training(env, options)
    if name != "sac":
        return
    options |= {"stop.iterations": 2}
    alone = rlkit.train(env, options)
    split = rlkit.train(env, options | keys(N=2, workers=2), run_dir="run")
    models = (result.policy._model for result in (alone, split))
    torch.testing.assert_close(*map(weights, models), rtol=0, atol=0)
    # It refuses to write a file that does not act as the policy does.
    export(invocation({"checkpoint": "run", "out": "policy.onnx"}, "exported"))


@pytest.mark.parametrize("counted", ["env_steps", "agent_steps"])
def test_each_agent_of_a_team_keeps_its_own_memory(counted):
    options = IDLE | MEMORIES["lstm"] | {"count_steps_by": counted}
    env = "mpe2.simple_spread_v4:parallel_env"
    with loop_for(env, options, B=30, N=2, L=4, workers=0) as loop:
        scramble(model_of(loop))
        iterate(loop)
        rows = learner_of(loop).draw().rows
        torch.testing.assert_close(model_of(loop)(rows).value, rows["value"], rtol=0, atol=1e-4)
    if counted == "env_steps":
        assert (rows["env_step"].view(30, 3).diff() == 0).all()


def test_a_whole_recurrent_model_can_learn_from_replay():
    class Replaying:
        spec = rlkit.AlgorithmSpec(replay=True)

        def __init__(self, run):
            self.run = run

        def step(self, draw):
            now = self.run.minibatch(draw.rows)
            self.run.step(now, now.value.square())
            return {"gap": (now.value - draw.rows["value"]).abs().max()}

    options = {"algorithm.name": Replaying, "model.custom_model": Gru, STARTS: 40}
    with rlkit.Trainer(
        Sampled, keys(options | {"algorithm.steps_per_iteration": 40}, B=20, L=4)
    ) as trainer:
        row = trainer.step()
    assert (row["batch/updates"], row["gap"]) == (1, pytest.approx(0, abs=1e-5))


@pytest.mark.slow
def test_dqn_learns_to_recall_a_cue():
    options = {"algorithm.name": "dqn", "model.use_lstm": True, "model.lstm_cell_size": 16}
    options |= {"model.fcnet_hiddens": [], "optimizer.lr": 1e-2, "algorithm.epsilon": 0.5}
    options |= {STARTS: 100, "stop.timesteps_total": 2000, "algorithm.target_update_interval": 10}
    options |= {"evaluation.every_iterations": 2, "evaluation.episodes": 40}
    result = rlkit.train(partial(Recall, 3), keys(options, B=64, L=8))
    assert result.metrics["evaluation/return_mean"] == 1

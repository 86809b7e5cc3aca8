"""Observations of varying size, and actions that point at their items or depend on each other."""

import itertools
from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces

import rlkit
from rlkit.envs.spaces.ragged import bucket
from rlkit.inference.onnx import largest_gap, to_onnx
from rlkit.inference.policy import Policy
from rlkit.inference.portable import PortableStep
from rlkit.models.obs_filter import padded_to
from tests.helpers import (
    collect,
    fresh_model,
    iterate,
    keys,
    learner_of,
    loop_for,
    make_job,
    model_of,
    untimed,
    weights,
)
from tests.items import NUMBER, AsBefore, Everything, JobThenMachine, Largest, TwoPickers
from tests.toys import Sampled

SMALL = {"model.item_width": 8, "model.fcnet_hiddens": [8]}
POINTS = {"model.points_at": "numbers"}
BOTH = {"model.points_at": {"job": "jobs", "machine": "machines"}}
DQN = {"algorithm.name": "dqn", "algorithm.num_steps_sampled_before_learning_starts": 16}
DQN |= {"algorithm.steps_per_iteration": 64, "algorithm.buffer_size": 500}
SAC, FRAMES = DQN | {"algorithm.name": "sac"}, {"model.frame_stack": 2}


def policy_for(env, settings=None):
    """Its weights are far from the first ones, which give every action the same odds."""
    job = make_job(env, SMALL | (settings or {}))
    torch.manual_seed(0)
    model = fresh_model(job)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.3 * torch.randn_like(parameter))
    return Policy(model, job.env)


def observation_of(env, seed, **size):
    env.reset(seed=seed)
    return env.observe(**size)


def test_sizes_fall_into_a_few_buckets():
    assert [bucket(n) for n in (0, 8, 9, 12, 13, 17, 25, 300)] == [8, 8, 12, 12, 16, 24, 32, 384]


@pytest.mark.parametrize("encoder", ["pooling", "attention"])
def test_outputs_depend_on_neither_order_nor_padding_nor_other_rows(encoder):
    policy, env = policy_for(Everything, {"model.item_encoder": encoder}), Everything()
    rng, large = np.random.default_rng(0), observation_of(env, 1, most=40)
    for seed in range(12):
        seen = observation_of(env, seed, most=5)
        graph, text = seen["more"]
        order = rng.permutation(len(graph.nodes))
        shuffled = graph._replace(nodes=graph.nodes[order])
        if graph.edges is not None:
            links = order.argsort()[graph.edge_links]
            shuffled = shuffled._replace(edges=graph.edges[::-1], edge_links=links[::-1])
        reordered = seen | {"jobs": seen["jobs"][::-1], "more": (shuffled, text)}
        alone = policy.distribution(seen).params[0]
        torch.testing.assert_close(policy.distribution([large, reordered]).params[1], alone)
        with padded_to((64, 64, 64, 64)):
            torch.testing.assert_close(policy.distribution(seen).params[0], alone)


def test_every_part_of_an_observation_reaches_the_policy():
    policy, seen = policy_for(Everything), observation_of(Everything(), 3, most=9)
    graph, text = seen["more"]
    changes = [
        {"jobs": seen["jobs"][1:]},
        {"more": (graph._replace(edges=1 - graph.edges), text)},
        {"more": (graph._replace(edge_links=graph.edge_links[:, ::-1]), text)},
        {"more": (graph, "red to go")},
        {"more": (graph, "go to red")},
    ]
    outputs = policy.distribution([seen, *(seen | change for change in changes)]).params
    assert len({tuple(row.tolist()) for row in outputs}) == 1 + len(changes)


def test_statistics_are_over_all_items_and_no_padding():
    with loop_for(
        partial(Largest, 0, 9), SMALL | POINTS | {"env.normalize_obs": True}, B=64
    ) as loop:
        sample = loop.collect()
        rows, tail = sample.batches["default"]["obs"], model_of(loop).filter.codec.tail
        numbers = np.concatenate([row[tail.shortest : int(row[0])] for row in rows])
        loop.learn(sample)
        (items,) = model_of(loop).filter.tail.blocks
    assert items.shift.item() == pytest.approx(numbers.mean(), abs=1e-6)
    assert 1 / items.scale.item() == pytest.approx(numbers.std(), rel=1e-5)


def test_stored_rows_follow_the_items_and_not_the_limit():
    settings = SMALL | POINTS | {"env.max_items": 1_000_000, "fast_path": False}
    with loop_for(Largest, settings, B=64) as loop:
        batch = collect(loop)
        assert batch["obs"].shape[1] <= 16
        assert batch["dist_params"].shape[1] == 8


def test_a_pointer_follows_its_item_and_takes_the_first_value_when_there_is_none():
    policy, numbers = policy_for(Largest, POINTS), np.linspace(-1, 1, 300, dtype="f4")[:, None]
    forwards, backwards = (
        policy.distribution({"numbers": x}).params for x in (numbers, numbers[::-1])
    )
    assert forwards.shape == (1, 300)
    torch.testing.assert_close(forwards, backwards.flip(1))
    assert policy.act({"numbers": numbers[:0]}, deterministic=False) == 0


@pytest.mark.slow
@torch.no_grad()
def test_a_chain_agrees_with_enumeration():
    env, policy = JobThenMachine(), policy_for(JobThenMachine, BOTH)
    other = Policy(policy._model.copy(), make_job(JobThenMachine, BOTH).env)
    with torch.no_grad():
        for parameter in other._model.parameters():
            parameter.mul_(0.7)
    seen, mask = env.reset(seed=5)[0], env.action_masks()
    pairs = torch.tensor([*itertools.product(*map(range, env.fits.shape))]).float()
    own, others = (
        each.distribution([seen] * len(pairs), action_mask=[mask] * len(pairs)).given(pairs)
        for each in (policy, other)
    )
    logp, other_logp = own.log_prob(pairs), others.log_prob(pairs)
    odds = logp.exp()
    assert not env.fits.all()
    assert (odds > 0).tolist() == env.fits.ravel().tolist()
    assert odds.sum() == pytest.approx(1)
    assert odds @ own.entropy() == pytest.approx(-(odds @ logp).item(), abs=1e-5)
    assert odds @ own.kl(others) == pytest.approx((odds @ (logp - other_logp)).item(), abs=1e-5)
    stored = policy._model.body.distribution(own.params)
    torch.testing.assert_close(stored.log_prob(pairs)[odds > 0], logp[odds > 0])

    drawn = policy.act_batch([seen] * 4000, action_mask=[mask] * 4000, deterministic=False, seed=0)
    counts = np.zeros(env.fits.shape)
    np.add.at(counts, (drawn["job"], drawn["machine"]), 1)
    np.testing.assert_allclose(counts.ravel() / 4000, odds, atol=0.025)


@pytest.mark.slow
def test_a_later_part_of_any_kind_depends_on_the_earlier_ones():
    space = spaces.Tuple([NUMBER, spaces.MultiDiscrete([2, 3])])
    policy = policy_for(partial(Everything, space), {"model.action_order": [1, 0]})
    seen = observation_of(Everything(), 0)
    grid = torch.linspace(-25, 25, 2001)
    total, means = 0, set()
    for choices in itertools.product(range(2), range(3)):
        actions = torch.column_stack([torch.tensor(choices).expand(len(grid), 2), grid])
        density = policy.distribution([seen] * len(grid)).log_prob(actions).exp().detach()
        total += torch.trapezoid(density, grid)
        means.add(round(float(density @ grid / density.sum()), 3))
    assert total == pytest.approx(1, abs=1e-3)
    assert len(means) == 6


RUNS = {
    "ppo": (Everything, {"env.normalize_obs": True, "model.item_layers": 1}),
    "chain": (JobThenMachine, BOTH | {"algorithm.kl_coeff": 0.2}),
    "dqn": (partial(Largest, 0, 14), DQN | POINTS),
    "frames": (partial(Largest, 0, 14), POINTS | FRAMES),
    "sac": (partial(Largest, 0, 14), SAC | POINTS | FRAMES),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", RUNS)
def test_recorded_steps_give_the_eager_results(name):
    env, settings = RUNS[name]
    ends = []
    for is_fast in (False, True):
        own = SMALL | settings | {"fast_path": is_fast, "optimizer.name": "sgd", "strict": True}
        with loop_for(
            env, own, B=64, N=4, **({} if name in ("dqn", "sac") else {"epochs": 4})
        ) as loop:
            rows = [iterate(loop) for _ in range(3)]
            assert bool(learner_of(loop).recorder.replays) == is_fast
            ends.append(weights(model_of(loop)))
        assert all(row.get("batch/logp_error", 0) < 1e-4 for row in rows)
    torch.testing.assert_close(*ends, atol=1e-5, rtol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (partial(Largest, 0, 30), POINTS | {"model.use_lstm": True, "model.max_seq_len": 3}),
        (partial(Largest, 0, 30), DQN | POINTS | {"model.memory": "gru", "model.max_seq_len": 3}),
        (JobThenMachine, BOTH | {"algorithm.name": "a2c", "model.use_attention": True}),
        (partial(Largest, 0, 30), SAC | POINTS | {"model.memory": "gru", "model.max_seq_len": 3}),
        (TwoPickers, POINTS),
        (Everything, FRAMES | {"model.use_lstm": True, "model.max_seq_len": 3}),
        (JobThenMachine, BOTH | FRAMES),
        (partial(Everything, NUMBER), DQN | {"algorithm.name": "sac"}),
    ],
)
def test_it_trains_and_resumes_with_memories_agents_and_replay(env, settings):
    own = keys(SMALL | settings | {"fast_path": False, "env.normalize_obs": True}, B=32, N=2)
    first = rlkit.train(env, own | {"stop.iterations": 2}, run_dir="run")
    resumed = rlkit.train(env, {"resume": "run", "stop.iterations": 3})
    assert [row["batch/realized"] for row in resumed.history] == [32] * 3
    assert all(row.get("batch/logp_error", 0) < 1e-4 for row in resumed.history)
    assert not torch.equal(first.policy._model.flat.data, resumed.policy._model.flat.data)


class Witness(torch.nn.Module):
    def __init__(self, spec, seen):
        super().__init__()
        assert spec.observation_shape == {"numbers": [rlkit.CollectionShape("sequence", 1)] * 3}
        self.seen = seen

    def forward(self, obs):
        self.seen.append([x["items"][0, x["mask"][0], 0].tolist() for x in obs["numbers"]])
        return obs["numbers"][-1]["items"].sum(1)


def test_an_encoder_gets_each_frames_items_and_the_action_points_at_the_latest():
    own = {"model.custom_model": Witness, "model.custom_model_config": {"seen": (seen := [])}}
    policy = policy_for(Largest, POINTS | own | {"model.frame_stack": 3})
    episode = [[0.5], [0.25] * 20, [], [-1.0, 1.0]]
    for step, numbers in enumerate(episode):
        observation = {"numbers": np.reshape(numbers, (-1, 1))}
        odds = policy.distribution(observation).params.exp()
        assert seen[-1] == [[], [], *episode][step : step + 3]
        assert odds[0, : max(1, len(numbers))].sum() == pytest.approx(1)
        policy.act(observation)
    with pytest.raises(rlkit.ConfigError, match=r"a memory in place of model\.frame_stack"):
        PortableStep(policy._model, policy._env)


def test_dependent_actions_on_frames_export():
    env = partial(Sampled, NUMBER, spaces.MultiDiscrete([3, 4]))
    policy = policy_for(env, FRAMES | {"model.action_order": ["action"]})
    step, state = PortableStep(policy._model, policy._env), torch.zeros(1, 2)
    for seen in 3 * torch.randn(20, 1, 1):
        action, value, state = step(seen, state)
        assert value.item() == pytest.approx(policy.value(seen[0].numpy()), abs=1e-5)
        assert action[0].tolist() == policy.act(seen[0].numpy()).tolist()


class Scorer(rlkit.Model):
    def __init__(self, spec):
        super().__init__()
        self.score, self.value = torch.nn.Linear(1, 1), torch.nn.Parameter(torch.zeros(1))

    def forward(self, inputs, state):
        items = inputs["obs"]["numbers"]["items"]
        return self.score(items)[..., 0], self.value.expand(len(items)), None


class Restricted(Largest):
    def action_masks(self):
        return np.ones(len(self._numbers), bool)


@pytest.mark.parametrize("settings", [SAC, DQN, {"model.custom_model": Scorer}])
def test_pointers_sample_legal_items_as_often_as_they_say(settings):
    policy = policy_for(Restricted, POINTS | settings)
    seen, mask = {"numbers": np.linspace(-3, 3, 5)[:, None]}, np.array([1, 0, 1, 1])
    distribution = policy.distribution([seen] * 5, action_mask=[mask] * 5)
    odds = distribution.log_prob(torch.arange(5)).exp()
    drawn = policy.act_batch([seen] * 2000, action_mask=[mask] * 2000, deterministic=False, seed=0)
    assert set(drawn) == {0, 2, 3}
    np.testing.assert_allclose(np.bincount(drawn, minlength=5) / 2000, odds, atol=0.035)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (Largest, SAC),
        (Largest, DQN | {"model.custom_model": Scorer}),
        (Largest, {"model.custom_model": Scorer}),
        (AsBefore, FRAMES),
    ],
)
def test_it_learns_to_point(env, settings):
    """At random it would be right in under half of the steps."""
    own = (
        SMALL | POINTS | {"optimizer.lr": 0.02, "stop.timesteps_total": 2048, "algorithm.gamma": 0}
    )
    own |= {"algorithm.initial_alpha": 0.05} if settings is SAC else {}
    own |= {"evaluation.every_iterations": 100, "evaluation.episodes": 50}
    metrics = rlkit.train(env, keys(own | settings, B=128, N=8)).metrics
    assert metrics["evaluation/return_mean"] > 0.85 * 4


@pytest.mark.slow
def test_workers_change_nothing():
    def rows(**layout):
        own = SMALL | BOTH | {"stop.iterations": 2}
        env = partial(JobThenMachine, 20)
        return untimed(rlkit.train(env, keys(own, B=32, epochs=1, **layout)).history)

    assert rows(N=4) == rows(N=2, workers=2)


@pytest.mark.slow
def test_a_policy_that_learned_on_8_items_picks_the_largest_of_300():
    settings = keys(SMALL | POINTS | {"optimizer.lr": 1e-2, "stop.iterations": 8}, B=256)
    rlkit.train(Largest, settings | {"env.max_items": 8}, run_dir="small")
    numbers = np.random.default_rng(0).uniform(-1, 1, (300, 1)).astype("f4")
    assert numbers[rlkit.load_policy("small").act({"numbers": numbers})] > 0.95
    larger = settings | {"init_from": "small", "evaluation.env": {"kwargs": {"most": 200}}}
    with rlkit.Trainer(partial(Largest, 100, most=300), larger) as trainer:
        assert trainer.evaluate()["evaluation/return_mean"] > 3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "settings"),
    [(Everything, {"model.use_lstm": True, "model.item_layers": 1}), (JobThenMachine, BOTH)],
)
def test_onnx_takes_any_number_of_items(env, settings):
    import onnxruntime

    policy, info = policy_for(env, settings), make_job(env, settings).env
    step = PortableStep(policy._model, info)
    session = onnxruntime.InferenceSession(to_onnx(step))
    assert largest_gap(session, step, policy, info) < 1e-4
    for seed in range(10) if env is JobThenMachine else ():
        seen, mask = (large := env(300)).reset(seed=seed)[0], large.action_masks()
        feed = {f"obs.{key}": np.pad(x, [(0, 5), (0, 0)])[None] for key, x in seen.items()}
        feed |= {f"obs.{key}.count": np.array([len(x)]) for key, x in seen.items()}
        feed |= {f"action_mask.{key}": x[None].astype("f4") for key, x in mask.items()}
        job, machine, _ = session.run(None, feed)
        assert {"job": job[0], "machine": machine[0]} == policy.act(seen, action_mask=mask)
    if env is JobThenMachine:
        assert_dead_ends_are_refused(session, policy)


def assert_dead_ends_are_refused(session, policy):
    """With lists that are padded or empty, and masks that are broadcast."""
    rng, refusals = np.random.default_rng(0), 0
    for _ in range(200):
        (jobs, machines), (padding, is_shared) = rng.integers(4, size=2), rng.integers(2, size=2)
        seen = {"jobs": np.ones((jobs, 1), "f4"), "machines": np.ones((machines, 1), "f4")}
        job = rng.random(jobs + padding) < 0.6
        machine = rng.random((1 if is_shared else jobs + padding, machines + padding)) < 0.5
        feed = {f"obs.{key}": np.pad(x, [(0, 1), (0, 0)])[None] for key, x in seen.items()}
        feed |= {f"obs.{key}.count": np.array([len(x)]) for key, x in seen.items()}
        feed |= {"action_mask.job": job[None], "action_mask.machine": machine[None]}
        feed = {key: x.astype("f4") if x.dtype == bool else x for key, x in feed.items()}
        own = machine[0, :machines] if is_shared else machine[:jobs, :machines]
        chosen, _, value = session.run(None, feed)
        if chosen[0] == -(2**63):
            refusals += 1
            assert np.isnan(value[0])
            with pytest.raises(ValueError, match="no legal action"):
                policy.act(seen, action_mask={"job": job[:jobs], "machine": own})
        else:
            policy.act(seen, action_mask={"job": job[:jobs], "machine": own})
    assert 20 < refusals < 180


def test_an_exported_chain_of_three_refuses_what_the_policy_refuses():
    sizes, rng = {"a": 2, "b": 3, "c": 2}, np.random.default_rng(0)
    shapes = {key: list(sizes.values())[: 1 + i] for i, key in enumerate(sizes)}
    masks = spaces.Dict({key: spaces.Box(1, 1, shape) for key, shape in shapes.items()})
    actions = spaces.Dict({key: spaces.Discrete(size) for key, size in sizes.items()})
    job = make_job(partial(Sampled, spaces.Dict(at=NUMBER, action_mask=masks), actions))
    step, found = PortableStep(fresh_model(job), job.env), []
    for _ in range(100):
        short = [[*(rng.choice([1, x]) for x in own[:-1]), own[-1]] for own in shapes.values()]
        given = [rng.random(shape) < 0.7 for shape in short]
        a, b, c = map(np.broadcast_to, given, shapes.values())
        is_stuck = not (a.any() and b[a].any(1).all() and c[a[:, None] & b].any(1).all())
        action = step(torch.zeros(1, 1), *(torch.tensor(x[None]).float() for x in given))[0]
        assert (action.item() < 0) == is_stuck
        found.append(is_stuck)
    assert 10 < sum(found) < 90  # both cases came up


class OwnEncoder(torch.nn.Module):
    def __init__(self, spec):
        super().__init__()
        assert spec.observation_shape == {"numbers": rlkit.CollectionShape("sequence", 1)}
        self.layer = torch.nn.Linear(1, 4)

    def forward(self, obs):
        items, mask = self.layer(obs["numbers"]["items"]), obs["numbers"]["mask"]
        return (items * mask[..., None]).sum(1), {"numbers": items}


def test_an_encoder_of_ones_own_gets_items_and_masks():
    policy = policy_for(Largest, POINTS | {"model.custom_model": OwnEncoder})
    assert policy._model.body.policy_head.heads[0].from_item.in_features == 1 + 4
    assert policy.distribution({"numbers": np.zeros((5, 1))}).params.exp().tolist() == [
        pytest.approx([0.2] * 5)
    ]


class WithAnOddPart(Everything):
    observation_space = spaces.Dict(
        {**Everything.observation_space, "odd": spaces.Space(), "or": spaces.OneOf([NUMBER])}
    )


def test_a_part_that_nobody_reads_may_be_of_any_kind():
    read = {f"model.{who}_inputs": ["jobs"] for who in ("policy", "value")}
    own = keys(SMALL | read | {"stop.iterations": 1, "fast_path": False}, B=8)
    rlkit.train(WithAnOddPart, own, run_dir="run")
    assert rlkit.load_policy("run").act({"jobs": ()}) in range(3)


class WithNoMachineForAJob(JobThenMachine):
    def action_masks(self):
        return {"machine": np.pad(self.fits[:1], [(0, 1), (0, 0)])}


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (WithAnOddPart, {}, r"observation\['odd'\] is a Space.*model.policy_inputs"),
        (
            partial(Largest, 8),
            {"env.max_items": 7},
            r"\['numbers'\] has 8 items.*env.max_items is 7",
        ),
        (Largest, {"model.points_at": "number"}, "Did you mean numbers"),
        (JobThenMachine, {"model.points_at": "jobs"}, "Say which of them points"),
        (JobThenMachine, BOTH | {"model.action_order": ["job"]}, "each of job, machine once"),
        (JobThenMachine, BOTH | DQN, "does not work with algorithm.name=dqn"),
        (JobThenMachine, {}, "model.action_order"),
        (partial(JobThenMachine, 500), BOTH, r"points at them is Discrete\(50\)"),
        (WithNoMachineForAJob, BOTH, "leaves no legal action"),
        (JobThenMachine, BOTH | SAC, "does not work with algorithm.name=sac"),
        (
            Everything,
            SAC | {"model.points_at": "jobs", "model.value_inputs": ["clock"]},
            "jobs among model.value_inputs",
        ),
        (Largest, {"env.vectorize": "native"}, "env.vectorize=native"),
    ],
)
def test_what_cannot_work_is_refused_by_name(env, settings, message):
    with pytest.raises(rlkit.RlkitError, match=message):
        rlkit.train(env, keys(settings | {"stop.iterations": 1, "fast_path": False}, B=8))

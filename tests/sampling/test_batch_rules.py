from collections import Counter as Tally
from functools import partial

import numpy as np
import pytest
import torch
from gymnasium.vector import AutoresetMode

import rlkit
from tests.helpers import collect, iterate, keys, learn, loop_for, make_job, model_of
from tests.toys import Counter, Ledger, batched
from tests.witness import witnessed

NATIVE = {"env.vectorize": "native"}


def trajectory_lengths(batch):
    return np.diff(np.flatnonzero(batch["last"]), prepend=-1).tolist()


@pytest.mark.parametrize(("copies", "size"), [(21, 1009), (10, 4), (7, 4000), (10, 145)])
def test_truncate_episodes_gives_exactly_the_batch(copies, size):
    ledger = Ledger([13, 5])
    with rlkit.Trainer(ledger.make, keys(N=copies, B=size, epochs=1)) as trainer:
        for iteration in (1, 2, 3):
            metrics = trainer.step()
            assert metrics["batch/realized"] == size
            assert metrics["timesteps_total"] == len(ledger.steps) == iteration * size


def test_the_extra_steps_rotate():
    with loop_for(Counter, N=5, B=7) as loop:
        counts = [collect(loop).counts.tolist() for _ in range(5)]
    assert counts[:3] == [[2, 2, 1, 1, 1], [1, 1, 2, 2, 1], [2, 1, 1, 1, 2]]
    assert np.sum(counts, axis=0).tolist() == [7] * 5


def test_a_long_fragment_does_not_grow_the_batch():
    with rlkit.Trainer(Counter, keys(N=1, B=10, F=200)) as trainer:
        metrics = trainer.step()
    assert (metrics["batch/realized"], metrics["batch/fragment_length"]) == (10, 10)


def test_fragments_cut_an_endless_episode_which_goes_on():
    with loop_for(Counter, N=1, B=1000, F=30) as loop:
        batch = collect(loop)
        assert trajectory_lengths(batch) == [30] * 33 + [10]
        assert batch["obs"][:, 0].tolist() == list(range(1000))
        assert collect(loop)["obs"][0, 0] == 1000


@pytest.mark.parametrize("mode", [None, *AutoresetMode], ids=str)
def test_a_reset_is_not_a_row(mode):
    make = partial(Counter, 3)
    env, settings = (make, {}) if mode is None else (batched(make, mode), NATIVE)
    with loop_for(env, settings, N=1, B=9) as loop:
        for _ in range(2):
            assert collect(loop)["obs"][:, 0].tolist() == [0, 1, 2] * 3


def test_surplus_steps_count_towards_returns_and_fall_on_every_copy_in_turn():
    with loop_for(batched(partial(Counter, 4)), NATIVE, N=4, B=3) as loop:
        batches = [collect(loop) for _ in range(4)]
        assert loop.sampler.take_metrics()["batch/surplus"] == 4 * 1
        assert sum(batch.counts for batch in batches).tolist() == [3] * 4
        assert list(loop.sampler.episodes.state_dict()["returns"]) == [4.0] * 4


def test_gymnasiums_batched_cartpole_gives_exactly_the_batch():
    with loop_for("CartPole-v1", NATIVE | {"env.horizon": 12}, N=16, B=1009) as loop:
        for _ in range(3):
            batch = collect(loop)
            assert batch.size == 1009
            assert 0 <= loop.sampler.take_metrics()["batch/surplus"] < 16
            assert batch["age"].max() == 11
            assert (batch["reward"] == 1).all()  # a filler step pays 0


@pytest.mark.parametrize(
    ("length", "copies", "size", "expected"),
    [(10, 1, 10, 10), (10, 1, 25, 30), (10, 4, 100, 120), (7, 1, 20, 21), (500, 3, 2, 1500)],
)
def test_complete_episodes_gives_whole_episodes(length, copies, size, expected):
    env = partial(Counter, length)
    with loop_for(env, mode="complete_episodes", N=copies, B=size, F=3, epochs=1) as loop:
        for _ in range(2):
            batch = collect(loop)
            assert trajectory_lengths(batch) == [length] * (expected // length)
            assert batch["obs"][:, 0].tolist() == list(range(length)) * (expected // length)
            assert learn(loop, batch)["batch/realized"] == expected


def test_an_endless_episode_meets_the_cap_and_leaves_a_checkpoint(tmp_path):
    settings = keys({"batch_mode.max_batch_size": 500}, mode="complete_episodes", N=2, B=20)
    with pytest.raises(rlkit.TrainingError, match=r"size=500.*env\.horizon.*truncate_episodes"):
        rlkit.train(Counter, settings, run_dir="run")
    (checkpoint,) = (tmp_path / "run/checkpoints").iterdir()
    assert torch.load(checkpoint, weights_only=True)["progress"]["iterations"] == 0


def test_a_batch_may_fill_the_cap_exactly():
    settings = {"batch_mode.max_batch_size": 30}
    with rlkit.Trainer(
        partial(Counter, 10), keys(settings, mode="complete_episodes", N=1, B=25)
    ) as trainer:
        assert trainer.step()["batch/realized"] == 30


@pytest.mark.parametrize("fast_path", [True, False])
@pytest.mark.parametrize(
    ("size", "minibatch", "last", "expected"),
    [
        (1000, 100, "keep", (1000, 100, 100, 10)),
        (1000, 128, "keep", (1000, 128, 104, 8)),
        (1000, 128, "balance", (1000, 125, 125, 8)),
        (1000, 128, "drop", (896, 128, 128, 7)),
        (4, 16, "keep", (4, 4, 4, 1)),
        (129, 128, "keep", (129, 128, 1, 2)),
        (65, 64, "keep", (65, 64, 1, 2)),
        (1, 64, "keep", (1, 1, 1, 1)),
    ],
)
def test_minibatches(size, minibatch, last, expected, fast_path):
    settings = {"algorithm.last_minibatch": last, "fast_path": fast_path}
    with loop_for("CartPole-v1", settings, B=size, M=minibatch, epochs=3) as loop:
        metrics = iterate(loop)
    names = "realized", "minibatch_size", "last_minibatch_size", "updates", "dropped"
    realized, first, final, per_epoch = expected
    wanted = [realized, first, final, 3 * per_epoch, size - realized]
    assert [metrics[f"batch/{name}"] for name in names] == wanted
    assert np.isfinite(list(metrics.values())).all()
    assert all(parameter.isfinite().all() for parameter in model_of(loop).parameters())


def test_thirty_epochs_of_ten_minibatches_are_300_updates():
    with loop_for(B=1000, M=100, epochs=30) as loop:
        assert iterate(loop)["batch/updates"] == 300
        assert loop.state_dict()["policies"]["default"]["optimizer"]["steps"] == 300


@pytest.mark.parametrize("shuffle", [True, False])
def test_each_epoch_has_its_own_order_unless_shuffling_is_off(shuffle):
    minibatches = []
    settings = witnessed(minibatches) | {"algorithm.shuffle_sequences": shuffle}
    with rlkit.Trainer(Counter, keys(settings, N=1, B=20, M=20, epochs=3)) as trainer:
        minibatches.clear()  # of the blank rows that the model was measured on
        trainer.step()
    assert len(Tally(map(tuple, minibatches))) == (3 if shuffle else 1)
    assert (minibatches[0] == [(step,) for step in range(20)]) != shuffle


def test_the_mean_return_weighs_episodes_and_not_copies():
    lengths = iter([1, 1, 9])  # the first env is made only to be looked at
    with rlkit.Trainer(lambda: Counter(next(lengths)), keys(N=2, B=18)) as trainer:
        metrics = trainer.step()
    assert metrics["episode/return_mean"] == metrics["episode/length_mean"] == (9 * 1 + 9) / 10


@pytest.mark.slow
def test_the_mean_return_is_absent_at_first_and_then_covers_100_episodes():
    ledger = Ledger([5] * 100 + [1] * 100)
    with loop_for(ledger.make, N=1, B=4, epochs=1) as loop:
        assert "episode/return_mean" not in iterate(loop)
        for _ in range(139):
            metrics = iterate(loop)
    assert metrics["episode/length_mean"] == (40 * 5 + 60 * 1) / 100


@pytest.mark.parametrize("horizon", [None, 10])
@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize(("size", "expected"), [(10, 10), (25, 30), (100, 100)])
def test_default_copies_do_not_inflate_whole_episodes(horizon, workers, size, expected, capsys):
    options = {"env.horizon": horizon, "stop.iterations": 2, "strict": True}
    options = keys(options, B=size, workers=workers, mode="complete_episodes")
    rows = rlkit.train(partial(Counter, 10), options).history
    assert [row["batch/realized"] for row in rows] == [expected] * 2
    assert capsys.readouterr().err.count("Warning") == 0


@pytest.mark.parametrize(("size", "copies", "expected"), [(10, 8, 8), (4000, "auto", 8)])
def test_copies_that_were_asked_for_or_that_fit_are_kept(size, copies, expected):
    job = make_job(
        partial(Counter, 10), {"env.horizon": 10}, B=size, N=copies, mode="complete_episodes"
    )
    assert job.plan.sampling.env_copies == expected
    assert job.trained_policies[0].config.sampler.num_envs_per_worker == expected

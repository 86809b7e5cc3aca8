"""`optimizer.schedule=adaptive_kl`."""

import numpy as np
import pytest

import rlkit
from tests.helpers import iterate, keys, loop_for, make_job

OPTIONS = {"optimizer.schedule": "adaptive_kl", "optimizer.lr": 1e-3}


@pytest.mark.slow
@pytest.mark.parametrize(("target", "factor"), [(1e3, 1.5), (1e-30, 1 / 1.5)])
def test_it_moves_before_every_update_but_a_batchs_first(target, factor):
    options = keys(OPTIONS | {"algorithm.kl_target": target}, B=32, M=16, epochs=2)
    rlkit.train("Pendulum-v1", options | {"stop.iterations": 1, "strict": True}, run_dir="run")
    history = rlkit.train(None, {"resume": "run", "stop.iterations": 4}).history
    expected = [np.clip(1e-3 * factor ** (3 * n), 1e-5, 1e-2) for n in (1, 2, 3, 4)]
    assert [row["train/lr"] for row in history] == pytest.approx(expected)


@pytest.mark.slow
def test_the_kl_follows_its_target():
    def kl(target):
        options = OPTIONS | {"algorithm.kl_target": target, "algorithm.clip_param": 9}
        with loop_for("Pendulum-v1", options, B=512, M=128, epochs=4) as loop:
            return np.median([iterate(loop)["train/kl"] for _ in range(12)][4:])

    low, high = kl(0.001), kl(0.02)
    assert 3 * low < high


@pytest.mark.parametrize("name", ["a2c", "dqn"])
def test_it_is_refused_where_there_is_no_kl_to_measure(name):
    with pytest.raises(rlkit.ConfigError, match=f"adaptive_kl.*{name}"):
        make_job(None, OPTIONS | {"algorithm.name": name})

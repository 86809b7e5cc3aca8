"""Each step that an env takes reaches the loss exactly once per epoch."""

import math

import numpy as np
import pytest
import torch
from gymnasium.vector import AutoresetMode
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.cases import SOMETIMES, half_of
from tests.helpers import iterate, loop_for, model_of
from tests.toys import Ledger, batched
from tests.witness import witnessed

MODES = ["truncate_episodes", "complete_episodes", *AutoresetMode]
SHAPES = {
    "sizes": st.fixed_dictionaries(
        {
            "B": st.integers(1, 90),
            "N": st.integers(1, 9),
            "F": st.integers(1, 100) | st.just("auto"),
            "M": st.integers(3, 100),
            "epochs": st.integers(1, 3),
        }
    ),
    "lengths": st.lists(st.integers(1, 30), min_size=1, max_size=4),
    "last": st.sampled_from(["keep", "balance"]),
}


def run(ledger, mode, extra, sizes):
    if isinstance(mode, AutoresetMode):
        return loop_for(batched(ledger.make, mode), extra | {"env.vectorize": "native"}, **sizes)
    return loop_for(ledger.make, extra, mode=mode, **sizes)


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("mode", MODES, ids=str)
@settings(max_examples=30)
@given(**SHAPES, fast_path=SOMETIMES)
def test_the_model_is_trained_on_each_step_once_per_epoch(mode, sizes, lengths, last, fast_path):
    ledger, minibatches = Ledger(lengths), []
    size, copies, epochs = sizes["B"], sizes["N"], sizes["epochs"]
    extra = witnessed(minibatches) | {"algorithm.last_minibatch": last, "fast_path": fast_path}
    total = 0
    with run(ledger, mode, extra, sizes) as loop:
        for _ in range(3):
            ledger.steps.clear()
            minibatches.clear()
            metrics = iterate(loop)

            per_epoch = len(minibatches) // epochs
            trained, *others = (
                sorted(row for rows in minibatches[start : start + per_epoch] for row in rows)
                for start in range(0, len(minibatches), per_epoch)
            )
            assert others == [trained] * (epochs - 1)
            left_out = set(ledger.steps) - set(trained)
            assert sorted([*trained, *left_out]) == sorted(ledger.steps)
            last_steps = {(copy, number) for copy, number in dict(ledger.steps).items()}
            if isinstance(mode, AutoresetMode):
                assert len(left_out) < copies
                assert left_out <= last_steps
            else:
                assert not left_out

            counts = np.bincount([copy for copy, _ in trained], minlength=copies)
            if mode == "complete_episodes":
                assert last_steps <= ledger.ends
                assert counts.min() >= math.ceil(size / copies)
                assert counts.max() < math.ceil(size / copies) + max(lengths)
            else:
                assert len(trained) == size
            if mode == "truncate_episodes":
                assert np.ptp(counts) <= 1

            total += len(trained)
            assert max(map(len, minibatches)) <= sizes["M"]
            assert metrics["timesteps_total"] == total
            assert metrics["batch/requested"] == size
            assert metrics["batch/realized"] == len(trained)
            assert metrics["batch/surplus"] == len(left_out)
            assert metrics["batch/updates"] == len(minibatches)
            assert metrics["batch/minibatch_size"] == len(minibatches[0])
            assert metrics["batch/last_minibatch_size"] == len(minibatches[-1])
            assert metrics["batch/episodes"] == len(ledger.ends.intersection(trained))
            assert metrics["batch/logp_error"] < 1e-4


@pytest.mark.slow
@pytest.mark.parametrize("mode", MODES[:2])
@settings(max_examples=half_of(25))
@given(**SHAPES)
def test_the_native_backend_adds_up_each_step_once(mode, sizes, lengths, last):
    """With a critic held at 0 and no discounting, the value loss is a checksum of the rewards."""
    ledger = Ledger(lengths)
    extra = {"algorithm.gamma": 0, "optimizer.schedule": [[0, 0]], "algorithm.last_minibatch": last}
    with run(ledger, mode, extra, sizes) as loop:
        assert loop.plan.paths.learner == "native"
        torch.nn.init.zeros_(model_of(loop).body.value_head.weight)
        for _ in range(3):
            ledger.steps.clear()
            metrics = iterate(loop)
            squares = [Ledger.reward(*step) ** 2 for step in ledger.steps]
            assert metrics["batch/realized"] == len(squares)
            assert metrics["loss/value"] * len(squares) == pytest.approx(sum(squares), abs=1e-6)

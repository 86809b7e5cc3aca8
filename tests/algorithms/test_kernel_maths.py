"""The kernels' own elementary functions, against NumPy in float64."""

from itertools import product

import numpy as np
import pytest
from rlkit.kernels.activations import TANH, activate, exp
from rlkit.kernels.transpose import transpose

EPSILON = np.finfo(np.float32).eps


def test_exp_is_within_rounding():
    x = np.random.default_rng(0).uniform(-87, 87, 20_000).astype(np.float32)
    x[::2] /= 100
    np.testing.assert_allclose([exp(each) for each in x], np.exp(x.astype(float)), rtol=EPSILON)


@pytest.mark.parametrize(
    ("x", "expected"), [(0, 1), (-1e9, 0), (-np.inf, 0), (200, np.inf), (np.nan, np.nan)]
)
def test_exp_at_the_extremes(x, expected):
    np.testing.assert_equal(exp(np.float32(x)), expected)


def test_tanh_is_within_rounding_and_keeps_nan():
    x = np.append(np.linspace(-12, 12, 100_001), [1e-20, np.inf, np.nan]).astype(np.float32)
    activate(TANH, got := x.copy())
    np.testing.assert_allclose(got, np.tanh(x.astype(float)), rtol=4 * EPSILON)


def test_transposing_any_shape_touches_nothing_past_its_end():
    for rows, columns in product([1, 7, 8, 9, 16, 27], repeat=2):
        source = np.arange(rows * columns, dtype=np.float32)
        transpose(source, rows, columns, target := np.full(len(source) + 64, -1, np.float32))
        assert target.tolist() == [*source.reshape(rows, columns).T.ravel(), *[-1] * 64]

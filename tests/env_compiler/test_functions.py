"""Each function of the table gives NumPy's or Python's result, over types, shapes and edges."""

import ast
import operator
import random
import re
import warnings
from copy import deepcopy

import numpy as np
import pytest

from rlkit.env_compiler.table import TABLE
from tests.cases import IS_THOROUGH, sample
from tests.env_compiler.copies import Compiled, exactly, module_at
from tests.env_compiler.expressions import EXPRESSIONS, ROUNDED

# The classes of the first and the second argument of each sort.
TYPINGS = [
    (np.float64, float),
    (np.float32, int),
    (np.int64, np.float32),
    (float, np.int8),
    (int, int),
    (np.uint8, np.int32),
    (np.bool_, bool),
    (np.uint64, np.uint16),
]
ORDINARY, EDGES = 6, 10
_ENV = """\
import bisect, copy, functools, heapq, itertools, math, operator, typing
from collections import OrderedDict, defaultdict, deque

import gymnasium as gym
import numpy as np


def evaluate({names}):
    {statements}
    return {value}


class Env(gym.Env):
    observation_space = gym.spaces.Box(0, 1, (1,))

    def __init__(self, rows):
        self.rows, self.result, self.action_space = rows, None, gym.spaces.Discrete(len(rows))

    def reset(self, *, seed=None, options=None):
        return np.zeros(1), {{}}

    def step(self, action):
        self.result = evaluate(*self.rows[action])
        return np.zeros(1), 0.0, False, False, {{}}
"""


def number(cls, draws, is_edge):
    kind = np.dtype(cls).kind
    if kind == "b":
        return cls(draws.random() < 0.7)
    if not is_edge or draws.random() < 0.5:
        size = draws.uniform(1, 4)
        return cls(-size if kind != "u" and draws.random() < 0.3 else size)
    if kind == "f":
        limits = np.finfo(cls)
        return cls(draws.choice([0, -0.0, 0.5, 2.5, np.inf, -np.inf, np.nan, limits.max, 1e-40]))
    return cls(draws.choice([0, 1, np.iinfo(cls).min, np.iinfo(cls).max]))


def arguments(names, typing, row, has_fixed_shapes):
    draws, is_edge = random.Random(row), row >= ORDINARY
    length = 5 if has_fixed_shapes else draws.choice([0, 1, 4] if is_edge else [5, 9, 150])
    height = 3 if has_fixed_shapes else draws.choice([1, 3] if is_edge else [3, 9])

    def make(name):
        cls = typing[name in "ywnb"]

        def numbers(count):
            return [number(cls, draws, is_edge) for _ in range(count)]

        match name:
            case "x" | "y":
                return number(cls, draws, is_edge)
            case "i" | "j":
                return draws.randint(-9, 9) if is_edge else draws.randint(0, 1)
            case "v" | "w":
                return np.array(numbers(length), cls)
            case "m":
                return np.array(numbers(height * 4), cls).reshape(height, 4)
            case "n":
                return np.array(numbers(height * 4), cls).reshape(4, height).T
            case "c":
                return np.array(numbers(height * 4), cls).reshape(2, height, 2)
            case "a" | "b":
                return numbers(min(length, 9))
            case "t":
                return number(cls, random.Random(row), False), *numbers(1)
            case "s":
                return {number(cls, draws, False) for _ in range(4)}
            case "d":
                return dict(zip(["one", 0, 2], numbers(3), strict=True))
        return {"g": np.random.default_rng, "r": np.random.RandomState, "p": random.Random}[name](
            row
        )

    return tuple(map(make, names))


def outcome(function, given):
    """Return Python's result or None, and whether all went as it usually does."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            result = exactly(function(*given))
        except Exception:
            return None, False
    return result, not caught and not re.search("float16|complex|\\d{19}", str(result))


def assert_same(found, expected, is_rounded, row):
    if not is_rounded:
        assert found == expected, (_first_difference(found, expected), row)
        return
    ours, theirs = (re.split(r"(-?\d+\.?\d*(?:e[-+]\d+)?)", str(x)) for x in (found, expected))
    assert ours[::2] == theirs[::2], row
    assert [*map(float, ours[1::2])] == pytest.approx([*map(float, theirs[1::2])], 1e-5, 1e-5), row


def check(text, typing, has_fixed_shapes, path):
    """Return False if Python itself does not take these types."""
    *statements, value = text.split("; ")
    used = {node.id for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Name)}
    names = sorted(used & set("xyijvwmncabtsdgrp"))
    source = _ENV.format(names=", ".join(names), statements="\n    ".join(statements), value=value)
    path.write_text(source, encoding="utf-8")
    module = module_at(path)
    rows = [arguments(names, typing, row, has_fixed_shapes) for row in range(ORDINARY + EDGES)]
    twins = deepcopy(rows)
    if not any(outcome(module.evaluate, row)[1] for row in deepcopy(rows[:ORDINARY])):
        return False
    copies = Compiled([module.Env(rows)])
    for index, row in enumerate(twins):
        for _ in range(3):  # Python takes the first step down each branch
            (expected, is_usual), before = outcome(module.evaluate, row), copies.steps
            with warnings.catch_warnings(action="ignore"):
                if expected is None:
                    with pytest.raises(Exception) as caught:  # noqa: PT011
                        copies.step(0, index)
                    assert "Mismatch" not in caught.typename
                    break
                copies.step(0, index)
            if copies.steps > before:
                with copies.paused() as (env,):
                    assert_same(exactly(env.result), expected, text in ROUNDED, row)
                break
        else:
            assert index >= ORDINARY or not is_usual, f"{row}: {copies.why_python()}"
    assert copies.steps
    return True


@pytest.mark.slow_after(4)
@pytest.mark.parametrize("text", sample(EXPRESSIONS, one_in=8))
def test_compiled_code_gives_pythons_result(text, tmp_path):
    place = EXPRESSIONS.index(text)
    typings = TYPINGS[place % 5 :] + TYPINGS[: place % 5]
    results = (
        check(text, typing, (place + index) % 2 == 0, tmp_path / f"env_{index}.py")
        for index, typing in enumerate(typings)
    )
    assert any(list(results) if IS_THOROUGH else results)


def test_every_public_function_of_the_table_is_tried():
    words = set(re.findall(r"\w+", " ".join(EXPRESSIONS)))
    names = {getattr(target, "__name__", "_") for target in TABLE if not _is_our_own(target)}
    untried = {name for name in names - words if not name.startswith("_")}
    # Operators are tried by their signs, formatted texts are never made, and traps.py has the rest.
    in_traps = {"delattr", "setattr", "super", "asdict", "isEnabledFor"}
    assert untried - {*vars(operator), "format", "repr", *in_traps} == set()


def _is_our_own(target):
    return str(getattr(target, "__module__", "")).startswith("rlkit.")


def _first_difference(found, expected):
    pairs = enumerate(zip(found[1], expected[1], strict=False))
    return next(((index, x, y) for index, (x, y) in pairs if x != y), None)

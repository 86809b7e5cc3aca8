"""Replaying a step does what calling it would, whatever Python state it reads or writes."""

import argparse
import dataclasses
import enum
import functools
import gc
import itertools
import linecache
import logging
import math
import os
import random
import re
import time
import zlib
from collections import UserDict, defaultdict, deque, namedtuple
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest
import torch
from omegaconf import OmegaConf
from torch import nn

from rlkit.execution.recorder import Recorder

SCALE = 1.0
CHANGES, EFFECTS, HARMLESS = {}, {}, {}


def among(kinds):
    return lambda case: kinds.setdefault(case.__name__, case)


# Each of these returns a function of a tensor, and a function that changes what that reads.


@among(CHANGES)
def a_global():
    globals()["SCALE"] = 1.0
    return lambda x: x * SCALE, lambda value: globals().update(SCALE=value)


@among(CHANGES)
def a_closure():
    scale = 1.0

    def change(value):
        nonlocal scale
        scale = value

    return lambda x: x * scale, change


@among(CHANGES)
def a_class_attribute():
    class Base:
        scale = 1.0

    class Scaled(Base):
        def __call__(self, x):
            return x * self.scale

    return Scaled(), functools.partial(setattr, Base, "scale")


@among(CHANGES)
def an_attribute_that_comes_to_hide_the_classs():
    class Base:
        scale = 1.0

    owner = type("Derived", (Base,), {})()
    return lambda x: x * owner.scale, functools.partial(setattr, owner, "scale")


@among(CHANGES)
def an_attribute_that_was_missing():
    owner = SimpleNamespace()
    return lambda x: x * getattr(owner, "scale", 1.0), functools.partial(setattr, owner, "scale")


@among(CHANGES)
def a_computed_name():
    owner, number = SimpleNamespace(scale_1=1.0), 1
    return (
        lambda x: x * getattr(owner, f"scale_{number}"),
        functools.partial(setattr, owner, "scale_1"),
    )


@dataclasses.dataclass(slots=True)
class Slotted:
    scale: float = 1.0


class Computed:
    def __init__(self, scale):
        self.scale = scale

    @property
    def scale(self):
        return self._twice / 2

    @scale.setter
    def scale(self, value):
        self._twice = 2 * value


def a_module_of_settings(scale):
    vars(module := ModuleType("settings")).update(scale=scale)
    return module


def nested(make):
    owner = SimpleNamespace(config=make(scale=1.0))
    return lambda x: x * owner.config.scale, functools.partial(setattr, owner.config, "scale")


for kind in (SimpleNamespace, argparse.Namespace, Slotted, Computed, a_module_of_settings):
    CHANGES[kind.__name__] = functools.partial(nested, kind)
CHANGES["OmegaConf"] = functools.partial(nested, lambda **keys: OmegaConf.create(keys))


def contained(container, key):
    return lambda x: x * float(container[key]), functools.partial(container.__setitem__, key)


CHANGES["a dict"] = lambda: contained({"scale": 1.0}, "scale")
CHANGES["a defaultdict"] = lambda: contained(defaultdict(float), 3)
CHANGES["a list"] = lambda: contained([0, 1.0], -1)
CHANGES["a deque"] = lambda: contained(deque([1.0]), 0)
CHANGES["an array"] = lambda: contained(np.ones(3), 1)


@among(CHANGES)
def a_list_that_grows():
    seen = []
    return lambda x: x * (1 + sum(seen)), seen.append


@among(CHANGES)
def a_set():
    seen = set()
    return lambda x: x * (1 + len(seen)), seen.add


@among(CHANGES)
def a_default_argument():
    def scaled(x, options={"scale": 1.0}):  # noqa: B006
        return x * options["scale"]

    return scaled, functools.partial(scaled.__defaults__[0].__setitem__, "scale")


@among(CHANGES)
def a_partial():
    scaled = functools.partial(torch.mul, other=1.0)
    return lambda x: scaled(x), functools.partial(scaled.keywords.__setitem__, "other")


@among(CHANGES)
def a_cached_result():
    config = functools.lru_cache(lambda: SimpleNamespace(scale=1.0))
    return lambda x: x * config().scale, lambda value: setattr(config(), "scale", value)


@among(CHANGES)
def a_replaced_method():
    class Scaled:
        def scaled(self, x):
            return x

    owner = Scaled()
    return lambda x: owner.scaled(x), lambda k: setattr(Scaled, "scaled", lambda _, x: k * x)


@among(CHANGES)
def a_replaced_tensor():
    owner = SimpleNamespace(scale=torch.ones(()))
    return lambda x: x * owner.scale, lambda value: setattr(owner, "scale", torch.tensor(value))


@among(CHANGES)
def a_tensors_data():
    scale = torch.ones(())
    return lambda x: x * scale, lambda value: setattr(scale, "data", torch.tensor(value))


@among(CHANGES)
def a_branch_that_was_not_taken():
    owner = SimpleNamespace(is_on=False, scale=1.0)

    def scaled(x):
        if owner.is_on:
            return x * owner.scale
        return x

    return scaled, lambda value: vars(owner).update(is_on=True, scale=value)


@among(CHANGES)
def a_layers_setting():
    layers = nn.Sequential(nn.LeakyReLU())
    return lambda x: layers(-x), functools.partial(setattr, layers[0], "negative_slope")


@among(CHANGES)
def a_new_layer():
    layers = nn.Sequential()
    return lambda x: layers(-x), lambda value: layers.append(nn.LeakyReLU(value))


@among(CHANGES)
def a_new_hook():
    layer = nn.Identity()
    return lambda x: layer(x), lambda k: layer.register_forward_hook(lambda _, __, y: k * y)


@among(CHANGES)
def a_hooks_closure():
    (function, change), layer = a_closure(), nn.Identity()
    layer.register_forward_hook(lambda _, __, y: function(y))
    return lambda x: layer(x), change


@among(CHANGES)
def a_backward_pass():
    class Reversed(torch.autograd.Function):
        scale = 1.0

        @staticmethod
        def forward(ctx, x):
            return x.clone()

        @staticmethod
        def backward(ctx, gradient):
            return -Reversed.scale * gradient

    def slope(x):
        x = x.clone().requires_grad_()
        return torch.autograd.grad(Reversed.apply(x).square().sum(), x)[0]

    return slope, functools.partial(setattr, Reversed, "scale")


@among(CHANGES)
def a_flag_that_the_step_resets():
    owner = SimpleNamespace(bonus=0)

    def once(x):
        bonus, owner.bonus = owner.bonus, 0
        return x + bonus

    return once, functools.partial(setattr, owner, "bonus")


@among(CHANGES)
def a_tensor_that_python_tests():
    scale = torch.ones(())
    return lambda x: x * (scale > 1.2).item(), scale.fill_


def history(function, engine, changes=(), calls=(1, 1, 3, 7, 1, 4, 9, 2)):
    """Return each call's result, and the recorder. `changes` come before the groups of calls."""
    results, row = torch.zeros(sum(calls), 3), torch.zeros(1, dtype=torch.int64)
    inputs = torch.linspace(0.5, 2, 3 * sum(calls)).view(-1, 3)

    def step():
        results.index_copy_(0, row, function(inputs.index_select(0, row)).detach())
        row.add_(1)

    recorder = Recorder("The step", torch.device("cpu"), engine, "nothing")
    recorder.always_looks, recorded = True, recorder(step)
    torch.manual_seed(0)
    for count, change in itertools.zip_longest(calls, changes):
        if change:
            change()
        recorded(count)
    return results, recorder


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_at_a_random_call_acts_at_once_and_the_step_stays_native(name):
    def run(engine):
        (function, change), draw = CHANGES[name](), random.Random(zlib.crc32(name.encode()))
        changes = [None] * 8
        for place, value in zip(sorted(draw.sample(range(2, 8), 2)), (1.5, 0.25), strict=True):
            changes[place] = functools.partial(change, value)
        return history(function, engine, changes)

    (expected, _), (results, recorder) = run("torch"), run("native")
    assert not torch.equal(expected, history(CHANGES[name]()[0], "torch")[0])
    torch.testing.assert_close(results, expected)
    assert (recorder.why_eager, recorder.replays > 15) == (None, True)


# Each of these has an effect or an input that no replay could repeat, on the line marked `here`.


@among(EFFECTS)
def a_warm_up_in_a_helper():
    class WarmUp:
        calls = 0

        def is_over(self):
            self.calls += 1  # here
            return self.calls > 20

    warm_up = WarmUp()
    return lambda x: 2 * x if warm_up.is_over() else x


@among(EFFECTS)
def a_counter_in_a_closure():
    calls = 0

    def counted(x):
        nonlocal calls
        calls += 1  # here
        return x * (calls > 20)

    return counted


@among(EFFECTS)
def a_history():
    seen = []

    def noted(x):
        seen.append(x.detach())  # here
        return x * (len(seen) > 20)

    return noted


@among(EFFECTS)
def a_full_window():
    seen = deque([torch.zeros(1, 3)] * 3, maxlen=3)
    return lambda x: seen.append(x) or x + seen[0]  # here


@among(EFFECTS)
def the_tensor_before():
    owner = SimpleNamespace(mean=torch.zeros(3))

    def smoothed(x):
        owner.mean = 0.9 * owner.mean + x  # here
        return owner.mean

    return smoothed


@among(EFFECTS)
def pythons_generator():
    random.seed(0)
    return lambda x: x if random.random() < 0.2 else 2 * x  # here


@among(EFFECTS)
def numpys_generator():
    np.random.seed(0)
    return lambda x: x if np.random.rand() < 0.2 else 2 * x  # here


@among(EFFECTS)
def a_generator_of_its_own():
    rng = np.random.default_rng(0)
    return lambda x: x if rng.random() < 0.2 else 2 * x  # here


@among(EFFECTS)
def a_generator_in_a_mapping():
    tools = UserDict(rng=random.Random(0))
    return lambda x: x if tools["rng"].random() < 0.2 else 2 * x  # here


@among(EFFECTS)
def a_name_that_needs_a_long_argument():
    names = ", ".join(f"a{n}" for n in range(300))
    source = f"def long(x):\n if x is None: {names}\n return x * (time.time() > 0)  # here\n"
    linecache.cache["test_guards.py"] = 0, None, source.splitlines(), "test_guards.py"
    exec(compile(source, "test_guards.py", "exec"), namespace := {"time": time})
    return namespace["long"]


@among(EFFECTS)
def an_iterator():
    count = itertools.count()
    return lambda x: x * (next(count) > 20)  # here


@among(EFFECTS)
def a_reseeding():
    return lambda x: torch.manual_seed(0) and x + torch.rand(3)  # here


@among(EFFECTS)
def the_clock():
    return lambda x: x * (time.time() > 0)  # here


@among(EFFECTS)
def the_environment():
    return lambda x: x * ("PATH" in os.environ)  # here


@among(EFFECTS)
def printing():
    return lambda x: print(end="") or x  # here


@among(EFFECTS)
def a_logger():
    logger = logging.getLogger("mine")
    return lambda x: logger.debug("called") or x  # here


@among(EFFECTS)
def a_tensor_of_tensors():
    return lambda x: x * torch.tensor([x.min(), x.max()]).mean()  # here


@among(EFFECTS)
def an_old_constructor():
    return lambda x: x * torch.FloatTensor([x.max() > 1.9, x.max().ceil()]).sum()  # here


@among(EFFECTS)
def a_number_from_a_tensor():
    return lambda x: x * round(x.max().item())  # here


@pytest.mark.parametrize("name", EFFECTS)
def test_a_step_with_an_effect_is_called_every_time_and_its_line_is_named(name):
    expected, _ = history(EFFECTS[name](), "torch")
    results, recorder = history(EFFECTS[name](), "native")
    torch.testing.assert_close(results, expected)
    assert recorder.replays == 0
    assert re.search(r"test_guards.py, line \d+: .*# here\. [A-Z]", recorder.why_eager)


class Mode(enum.Enum):
    ON = 1


Pair = namedtuple("Pair", "first second")


@among(HARMLESS)
def a_print_that_is_not_reached(is_verbose=False):
    def quiet(x):
        if is_verbose:
            print(time.time())
        return -x if is_verbose and random.random() < 0.5 else x

    return quiet


@among(HARMLESS)
def something_made_on_first_use():
    owner = SimpleNamespace(seed=2, load=3, logger=logging.getLogger())

    def cached(x):
        if not hasattr(owner, "ramp"):
            owner.ramp = torch.arange(3)
        return x * owner.ramp * owner.seed * owner.load

    return cached


@among(HARMLESS)
def the_standard_library():
    @torch.no_grad()
    def plain(x):
        import torch.nn.functional as functional

        assert not torch._C._functorch.is_functorch_wrapped_tensor(x)
        pair = Pair(Slotted(np.sqrt(math.pi)), [k * x for k in range(2)])
        total = functools.reduce(torch.add, pair.second) * pair.first.scale
        return functional.relu(total) * Mode.ON.value * int(np.prod(x.shape))

    return plain


@among(HARMLESS)
def distributions():
    def logp(x):
        normal = torch.distributions.Normal(x, x.exp())
        choice = torch.distributions.Categorical(logits=x)
        return normal.log_prob(normal.rsample()) + choice.entropy() + choice.log_prob(x.argmax(1))

    return logp


@among(HARMLESS)
def assertions():
    def checked(x):
        assert not x.isnan().any(), f"NaN in {x}"
        assert torch.equal(x, x.abs()) and torch.allclose(x, x.abs())  # noqa: PT018
        return x

    return checked


@among(HARMLESS)
def a_rare_branch():
    return lambda x: x * 5 if ((x > 1.3) & (x < 1.32)).any() else x + torch.rand(3)


@among(HARMLESS)
def an_optimizer():
    weight = nn.Parameter(torch.ones(3))
    optimizer = torch.optim.SGD([weight], 0.1, momentum=0.5)

    def trained(x):
        with torch.profiler.record_function("training"):
            optimizer.zero_grad()
            (weight * x).square().sum().backward()
            optimizer.step()
        return weight * x

    return trained


@among(HARMLESS)
def a_weight_that_a_hook_computes():
    torch.manual_seed(0)
    return nn.utils.spectral_norm(nn.Linear(3, 3))


@pytest.mark.parametrize("name", HARMLESS)
def test_a_harmless_idiom_stays_native(name):
    expected, _ = history(HARMLESS[name](), "torch")
    results, recorder = history(HARMLESS[name](), "native")
    torch.testing.assert_close(results, expected, rtol=1e-4, atol=1e-5)
    assert (recorder.why_eager, recorder.replays > 20) == (None, True)


@pytest.mark.parametrize(
    ("check", "error", "message"),
    [
        (lambda x: torch.distributions.Normal(0, 1.6 - x), ValueError, r"scale(.|\n)*-0.0024"),
        (lambda x: torch._assert((x < 1.6).all(), "too large"), AssertionError, "too large"),
    ],
    ids=["validation", "assertion"],
)
def test_a_failed_test_raises_pythons_own_error_at_its_own_call(check, error, message):
    def step():
        check(inputs.index_select(0, row))
        row.add_(1)

    inputs, row = torch.linspace(0.5, 2, 84), torch.zeros(1, dtype=torch.int64)
    recorder = Recorder("The step", torch.device("cpu"), "native", "error")
    with pytest.raises(error, match=message):
        recorder(step)(84)
    assert (row, recorder.replays) == (61, 59)


def test_a_step_that_often_branches_on_a_tensor_is_left_to_python():
    def branching(x):
        return x if (100 * x).sum().sin() > 0 else -x

    calls = [20] * 5
    results, recorder = history(branching, "native", calls=calls)
    torch.testing.assert_close(results, history(branching, "torch", calls=calls)[0])
    assert re.search(r"often branches on a tensor, at .*sin\(\) > 0", recorder.why_eager)


def test_what_two_steps_keep_in_one_place_is_the_latest_ones_and_stays_as_it_was():
    class Keeping(nn.Module):
        def forward(self, x):
            self.rows = len(x)
            self.features, self.parts = x * 2, {"normal": torch.distributions.Normal(x + 1, 1)}
            return self.features.view(self.rows)

    def step(x):
        x += model(x)

    model, few, many = Keeping(), torch.ones(2), torch.ones(5)
    recorder = Recorder("The step", torch.device("cpu"), "native", "error")
    steps, seen = [recorder(functools.partial(step, x)) for x in (few, many)], []
    for _ in range(10):
        for each in steps:
            each()
            seen.append((model.rows, model.features, model.parts["normal"].mean))
    assert [(rows, features.tolist(), mean.tolist()) for rows, features, mean in seen] == [
        (rows, [2 * 3**n] * rows, [3**n + 1] * rows) for n in range(10) for rows in (2, 5)
    ]
    assert recorder.replays >= 14


@pytest.mark.parametrize("use", ["none", "shape", "numbers"])
def test_a_step_follows_what_another_keeps_only_as_far_as_it_uses_it(use):
    def keep(x):
        owner.features = x.add_(1) * 2

    def other():
        seen = owner.features
        total.add_({"none": lambda: 1, "shape": lambda: len(seen), "numbers": seen.sum}[use]())

    owner, total = SimpleNamespace(), torch.zeros(())
    recorders = [Recorder("A step", torch.device("cpu"), "native", "nothing") for _ in range(2)]
    keepers = [recorders[0](functools.partial(keep, torch.zeros(n))) for n in (2, 5)]
    follower = recorders[1](other)
    for _ in range(10):
        for keeper in keepers:
            keeper()
            follower()
    assert total == {"none": 20, "shape": 70, "numbers": 2 * 7 * 55}[use]
    assert recorders[1].replays > 10 or use != "none"


@pytest.mark.slow
def test_what_the_cycle_collector_calls_is_not_taken_for_the_step():
    def step():
        total.add_(len([[] for _ in range(5 * threshold)]) > 0)

    total, threshold, times = torch.zeros(()), gc.get_threshold()[0], []
    recorder = Recorder("The step", torch.device("cpu"), "native", "error")
    gc.callbacks.append(lambda phase, info: times.append(time.perf_counter()))
    try:
        recorder(step)(10)
        gc.collect(0)
    finally:
        gc.callbacks.pop()
    assert (total, recorder.replays, bool(times)) == (10, 8, True)

"""A recorded step is used only for as long as it does what its Python would."""

import gc
import re
import weakref

import pytest
import torch

from rlkit.execution.clock import clock
from rlkit.execution.guards.trace import without_collection
from rlkit.execution.inductor import CompiledStep
from rlkit.execution.native import program
from rlkit.execution.obstacles import CaptureError
from rlkit.execution.recorder import Recorder


class Adder:
    def __init__(self, engine="native", in_a_row=1, **options):
        self.total, self.amount = torch.zeros(3), 1.0
        self.recorder = Recorder("Adding", torch.device("cpu"), engine, **options)
        self.step = self.recorder(self.add, in_a_row)

    def add(self):
        self.total += self.amount


def test_a_trusted_step_runs_without_its_python():
    adder = Adder()
    adder.step(100)
    assert (adder.total.tolist(), adder.recorder.replays) == ([100] * 3, 98)


def test_a_tensor_that_the_step_keeps_is_rewritten_and_its_memory_outlives_it():
    x, kept = torch.zeros(1000), {}

    def keep():
        x.add_(1)
        kept["last"] = x * 2

    recorder = Recorder("Keeping", torch.device("cpu"), "native", "error")
    (step := recorder(keep))(6)
    assert (recorder.replays, kept["last"].tolist()) == (4, [12] * 1000)
    kept["last"] = torch.zeros(1000)
    others = [torch.zeros(1000) for _ in range(100)]
    step(4)
    assert (x.tolist(), kept["last"].tolist()) == ([10] * 1000, [20] * 1000)
    assert not torch.stack(others).any()


def test_a_change_is_compiled_anew(capsys):
    adder = Adder()
    adder.step(10)
    adder.amount = 5.0
    adder.step(10)
    assert (adder.total[0], adder.recorder.replays, capsys.readouterr().err) == (60, 16, "")


def test_a_change_that_no_guard_can_see_is_found_in_time_and_its_line_is_named(capsys):
    total, recorder = torch.zeros(3), Recorder("Adding", torch.device("cpu"), "native")
    step = recorder(lambda: total.add_(1 + torch.are_deterministic_algorithms_enabled()))
    step(10)
    torch.use_deterministic_algorithms(True)
    try:
        recorder.note_pause()
        step(10)
    finally:
        torch.use_deterministic_algorithms(False)
    assert total[0] == 30
    assert re.search(r"line \d+: step = recorder\(lambda", capsys.readouterr().err)


@pytest.mark.parametrize(
    ("dtype", "wrong", "by"), [(torch.float32, 1000, 0.01), (torch.int64, 1, 1)]
)
def test_a_small_error_is_not_taken_for_rounding(dtype, wrong, by, monkeypatch):
    def call(self, count=1):
        run(self, count)
        total[:wrong] += by

    total, run = torch.zeros(1000, dtype=dtype), program.Program.__call__
    monkeypatch.setattr(program.Program, "__call__", call)
    recorder = Recorder("Adding", torch.device("cpu"), "native", "nothing")
    recorder(lambda: total.add_(1))(5)
    assert total.unique().tolist() == [5]
    assert "gives other results than torch" in recorder.why_eager


def test_an_error_in_a_trial_replay_is_a_fallback(monkeypatch, capsys):
    monkeypatch.setattr(program.Program, "__call__", lambda self, count=1: 1 / 0)
    adder = Adder()
    adder.step(10)
    assert adder.total[0] == 10
    assert "failed with ZeroDivisionError" in capsys.readouterr().err


@pytest.fixture
def faulty_compiler(monkeypatch):
    call = program.Program.__call__
    monkeypatch.setattr(program.Program, "__call__", lambda self, count=1: call(self, 2 * count))


@pytest.mark.parametrize("engine", ["native", "cuda_graph"])
def test_a_replay_that_disagrees_with_torch_never_counts(engine, faulty_compiler, capsys):
    adder = Adder(engine)
    adder.step(10)
    assert adder.total[0] == 10
    assert "gives other results than torch" in capsys.readouterr().err
    with pytest.raises(CaptureError, match="strict=true"):
        Adder(engine, on_fallback="error").step(10)


def test_calls_in_a_row_become_one_graph_which_is_checked_too(monkeypatch, capsys):
    calls, call = [], program.Program.__call__

    def noted(self, count=1):
        calls.append((len(self.tasks), count))
        call(self, count + (is_faulty and len(self.tasks) > 1))

    monkeypatch.setattr(program.Program, "__call__", noted)
    for is_faulty in (False, True):
        adder = Adder("cuda_graph", in_a_row=8)
        for _ in range(6):
            adder.step(8)
        assert (adder.total[0], calls[-1]) == (48, (8, 1))
        assert ("gives other results" in capsys.readouterr().err) == is_faulty


def test_a_check_leaves_the_generator_where_the_call_left_it():
    total, recorder = torch.zeros(3), Recorder("Drawing", torch.device("cpu"), "cuda_graph")
    torch.manual_seed(0)
    recorder(lambda: total.add_(torch.rand(3)))(5)
    torch.manual_seed(0)
    torch.testing.assert_close(total, sum(torch.rand(3) for _ in range(5)))


def test_nothing_is_collected_during_a_capture():
    class Cycle:
        def __init__(self):
            self.itself = self

    with without_collection():
        during = weakref.ref(Cycle())
        _ = [Cycle() for _ in range(200_000)]
        assert during() is not None
    assert gc.isenabled()


@pytest.mark.slow
def test_inductor_keeps_the_order_of_writes_through_two_views():
    flat, seen = torch.arange(6.0), torch.zeros(3)
    part = flat[2:5]

    def step():
        flat.mul_(2)
        seen.add_(part)

    fused = CompiledStep(step)
    for _ in range(3):
        fused()
    assert seen.tolist() == [x * (2 + 4 + 8) for x in (2, 3, 4)]


def test_the_first_recording_and_compiling_are_not_training_time(monkeypatch):
    now = [0.0]
    monkeypatch.setattr("rlkit.execution.clock.perf_counter", lambda: now[0])
    monkeypatch.setattr("rlkit.execution.clock.clock._lost", 0.0)
    total, recorder = torch.zeros(1), Recorder("a step", torch.device("cpu"), "native")

    def step():
        now[0] += 1
        total.add_(1)

    recorded = recorder(step)
    recorded()
    assert (now[0], clock()) == (1, 0)
    recorded()
    assert (now[0], clock()) == (2, 1)

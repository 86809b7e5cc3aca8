"""A recorded step is used only for as long as it does what its Python would."""

import re

import pytest
import torch

from rlkit.execution.inductor import CompiledStep
from rlkit.execution.native import program
from rlkit.execution.obstacles import CaptureError
from rlkit.execution.recorder import Recorder


class Adder:
    def __init__(self, **options):
        self.total, self.amount, self.runs = torch.zeros(3), 1.0, []
        self.recorder = Recorder("Adding", torch.device("cpu"), "native", **options)
        self.step = self.recorder(self.add)

    def add(self):
        self.runs.append(None)
        self.total += self.amount


def test_a_trusted_step_runs_without_its_python():
    adder = Adder()
    adder.step(100)
    assert (adder.total.tolist(), len(adder.runs)) == ([100] * 3, 2)


def test_an_announced_change_is_compiled_anew(capsys):
    adder = Adder()
    adder.step(10)
    adder.amount = 5.0
    adder.recorder.note_change()
    adder.step(10)
    assert (adder.total[0], len(adder.runs), capsys.readouterr().err) == (60, 4, "")


def test_a_change_that_nobody_announced_is_found_and_its_line_is_named(capsys):
    adder = Adder()
    adder.step(10)
    adder.amount = 5.0
    adder.recorder.note_pause()
    adder.step(10)
    assert (adder.total[0], len(adder.runs)) == (60, 12)
    assert re.search(r"line \d+: self.total \+= self.amount", capsys.readouterr().err)


@pytest.fixture
def faulty_compiler(monkeypatch):
    call = program.Program.__call__
    monkeypatch.setattr(program.Program, "__call__", lambda self, count=1: call(self, 2 * count))


def test_a_program_that_disagrees_with_torch_never_counts(faulty_compiler, capsys):
    adder = Adder()
    adder.step(10)
    assert adder.total[0] == 10
    assert "gives other results than torch" in capsys.readouterr().err
    with pytest.raises(CaptureError, match="strict=true"):
        Adder(is_strict=True).step(10)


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

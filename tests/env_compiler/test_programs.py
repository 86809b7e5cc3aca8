"""Random env programs give Python's steps and Python's state, to the bit."""

import numpy as np
import pytest

from tests.cases import sample
from tests.env_compiler.copies import Compiled, InPython, exactly, module_at
from tests.env_compiler.programs import program

STEPS = 400


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("seed", sample(range(300), one_in=100))
def test_a_random_program_is_compiled_and_gives_pythons_results(seed, tmp_path):
    path = tmp_path / "program.py"
    path.write_text(program(seed), encoding="utf-8")
    env = module_at(path).Env
    python, compiled = InPython([env(), env()]), Compiled([env(), env()])

    for index, action in enumerate(np.random.default_rng(seed).integers(4, size=STEPS)):
        assert compiled.step(index % 2, action) == python.step(index % 2, action), index
        if index % 100 == 99:
            with compiled.paused() as envs:
                assert exactly(envs) == exactly(python.envs), index

    assert compiled.steps > 0.8 * STEPS, compiled.why_python()

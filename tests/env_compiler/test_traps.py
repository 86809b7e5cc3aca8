"""What a compiler could get wrong without a sign: effects, sharing, errors and changes."""

import random
import traceback
import warnings
from pathlib import Path

import numpy as np
import pytest

from tests.cases import sample
from tests.env_compiler.copies import Compiled, InPython, exactly, module_at
from tests.env_compiler.traps import TRAPS

COPIES, STEPS = 2, 200
# These may stay in Python. Every other must take most of its steps compiled.
IN_PYTHON = {
    *("CountsInAGlobal", "AppendsToAGlobal", "AddsToAGlobalArray", "CountsInItsClass"),
    *("SharesAnArrayThroughItsClass", "SharesAnArgument", "CountsInADefaultArgument"),
    *("CountsInAClosure", "DrawsFromAnIterator", "BindsLate", "ComparesALargeIntWithAFloat"),
    "IteratesOverASet",
}


def play(kind, name, capsys, caplog):
    """Return the copies, and all that a user could notice of their run."""
    random.seed(0)
    np.random.seed(0)
    module = module_at(Path(__file__).with_name("traps.py"))
    copies, seen = kind([module.TRAPS[name]() for _ in range(COPIES)]), []
    with warnings.catch_warnings(record=True, action="always") as caught:
        for index, action in enumerate(np.random.default_rng(0).integers(3, size=STEPS)):
            try:
                seen.append(copies.step(index % COPIES, action))
            except Exception as error:
                last = traceback.extract_tb(error.__traceback__)[-1]
                seen.append((repr(error), last.filename, last.lineno))
                with copies.paused() as envs:
                    envs[index % COPIES].reset()
            if index % 45 == 44:
                with copies.paused() as envs:
                    seen.append(exactly(envs))
                    envs[index % COPIES].meddle(index // 45)
    with copies.paused() as envs:
        seen.append(exactly([envs, module.CALLS, module.HISTORY, module.TOTALS, module.GENERATOR]))
    # NumPy's own warnings are given once, as Python's default filter has them.
    seen += [str(x.message) for x in caught if x.category is not RuntimeWarning]
    seen.append({str(x.message) for x in caught})
    seen += [random.random(), np.random.random(), capsys.readouterr().out]
    seen += [record.message for record in caplog.records if record.name != "rlkit"]
    caplog.clear()
    return copies, seen


@pytest.mark.slow_after(4)
@pytest.mark.parametrize("name", sample(TRAPS, one_in=2))
def test_a_user_cannot_tell_the_compiled_env_from_pythons(name, capsys, caplog):
    _, expected = play(InPython, name, capsys, caplog)
    copies, seen = play(Compiled, name, capsys, caplog)

    assert seen == expected
    assert name in IN_PYTHON or copies.steps > STEPS / 2, copies.why_python()

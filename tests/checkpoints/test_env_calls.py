"""No call of the envs is lost without the user's word, in a resume or a rerun."""

from fractions import Fraction

import pytest

import rlkit
from rlkit.cli.rerun import rerun
from rlkit.tracking.run_dir import RunDir, read_json
from tests.envs.for_workers import Course
from tests.helpers import invocation, keys
from tests.toys import Levelled

SMALL = keys({"fast_path": False, "stop.iterations": 1}, B=8, N=1)
REFUSAL = r"could not hold.*call\('set_level', \.\.\.\).*resume_without_calls=true"


def steered(*levels, **more):
    with rlkit.Trainer(Levelled, SMALL | more) as trainer:
        for level in levels:
            trainer.call("set_level", level)
        trainer.fit()
    return {"resume": trainer.run_dir, "stop.iterations": 2}


@pytest.mark.slow
def test_a_resume_is_refused_until_the_call_is_given():
    again = steered(Fraction(2), Fraction(3))
    with pytest.raises(rlkit.ConfigError, match=REFUSAL):
        rlkit.train(overrides=again)
    assert read_json(RunDir(again["resume"]).record)["status"] == "FINISHED"
    with rlkit.Trainer(overrides=again) as trainer:
        trainer.save()  # which must not forget what is owed
    with rlkit.Trainer(overrides=again) as trainer:
        with pytest.raises(rlkit.ConfigError, match=REFUSAL):
            trainer.step()
        trainer.call("set_level", Fraction(3))
        assert trainer.step()["episode/return_min"] == 6
    with pytest.raises(rlkit.ConfigError, match=REFUSAL):
        rlkit.train(overrides=again)


def test_a_waiver_holds_for_that_call_alone():
    again = steered(Fraction(3))
    with rlkit.Trainer(overrides=again | {"resume_without_calls": True}) as trainer:
        assert trainer.step()["episode/return_min"] == 2
    with rlkit.Trainer(overrides=again) as trainer:
        trainer.step()
        trainer.call("set_level", Fraction(3))
    with pytest.raises(rlkit.ConfigError, match=REFUSAL):
        rlkit.train(overrides=again)


def on_run_start(run):
    run.call("set_level", Fraction(3))


@pytest.mark.slow
def test_a_callback_gives_its_own_calls_again_and_no_others():
    result = rlkit.train(overrides=steered(callbacks=[on_run_start]))
    assert result.metrics["episode/return_min"] == 6
    with pytest.raises(rlkit.ConfigError, match=REFUSAL):
        rlkit.train(overrides=steered(Fraction(4), callbacks=[on_run_start]))


def test_a_rerun_lists_the_calls(capsys):
    source = steered(2, 2, Fraction(3))["resume"]
    rerun(invocation({"command": "rerun", "checkpoint": str(source)}, "again"))
    assert "call('set_level', 2) 2 times, call('set_level', ...)\n" in capsys.readouterr().out


class Builder:
    @rlkit.hookimpl
    def on_run_start(self, run):
        run.call("add_obstacle", 1)


@pytest.mark.slow
@pytest.mark.parametrize("workers", [0, 1])
def test_a_resumed_env_is_as_it_was(workers):
    options = keys({"callbacks": [Builder], "stop.iterations": 1}, B=16, N=1, workers=workers)
    with rlkit.Trainer(Course, options, run_dir="run") as trainer:
        for call in ("add_obstacle", 3), ("add_obstacle", 5), ("set_friction", 0, 7), ("level_up",):
            trainer.call(*call)
        trainer.fit()
        for call in ("set_friction", 1, 9), ("level_up",), ("add_obstacle", 5):
            trainer.call(*call)
    for _ in range(2):
        with rlkit.Trainer(None, {"resume": "run"}) as trainer:
            state = [trainer.call(name)[0] for name in ("obstacles", "friction", "level")]
        assert state == [[1, 3, 5, 5], {0: 7, 1: 9}, 2]

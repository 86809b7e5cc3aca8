"""Runs whose env is compiled give what they give in Python, and say so when they cannot."""

import ctypes
import inspect
import logging
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import ClassVar

import gymnasium as gym
import numpy as np
import pytest

import rlkit
from rlkit.cli.explain import explain
from rlkit.env_compiler import table
from rlkit.env_compiler.compiled import Compiled, compile_envs
from rlkit.planning.text import describe_plan
from rlkit.sampling import compiled_port
from tests.helpers import invocation, keys, loop_for, make_job, untimed

SMALL = {
    "algorithm.train_batch_size": 300,
    "algorithm.num_sgd_iter": 1,
    "algorithm.sgd_minibatch_size": 300,
    "sampler.num_envs_per_worker": 3,
    "fast_path": False,
}
PRICE = 1.0


class Shop(gym.Env):
    observation_space = gym.spaces.Dict(
        {"stock": gym.spaces.Box(0, 99, (2,)), "day": gym.spaces.Discrete(3, start=1)}
    )
    action_space = gym.spaces.Discrete(3)

    def __init__(self, notebook=None):
        self.fee, self.sales, self.notebook = 0.0, [], notebook

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stock, self.day = np.full(2, 3, np.float32), 0
        return {"stock": self.stock, "day": 1}, {}

    def action_masks(self):
        return [True, self.stock[0] < 5, self.stock[1] < 5]

    def step(self, action):
        if action:
            self.stock[action - 1] += 1
        sold = int(np.minimum(self.stock, self.np_random.poisson(0.6, 2)).sum())
        self.stock -= np.minimum(self.stock, 0.5)
        self.sales.append(sold)
        self.day += 1
        if self.notebook and len(self.sales) % 40 == 0:
            print(self.notebook, len(self.sales))
        info = {"cost": {"fee": self.fee}, "is_success": sold > 0}
        seen = {"stock": self.stock, "day": self.day % 3 + 1}
        return seen, PRICE * sold - self.fee, not self.stock.any(), self.day == 20, info


class Meter(gym.Env):
    observation_space = gym.spaces.Box(-9, 9, (1,))
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.steps = getattr(self, "steps", 0)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        return np.zeros(1, np.float32), self.pay(), self.steps % 10 == 0, False, {}

    def pay(self):
        return PRICE


class Talker(Meter):
    def reset(self, *, seed=None, options=None):
        self.rng = np.random.default_rng(0)  # which is not what stops its steps
        return super().reset()

    def pay(self):
        print("paid")
        return 1.0


class Divider(Meter):
    def pay(self):
        return 1 / (150 - self.steps)


class Averager(Meter):
    def pay(self):
        if self.steps > 150:
            self.mean = np.median([self.steps, 0])
        return getattr(self, "mean", 0.0)


class Queue(Meter):
    served: ClassVar[list] = []

    def pay(self):
        if self.steps % 25 == 0:
            self.served.append(self.steps)
        return float(len(self.served))


class Gambler(Meter):
    def pay(self):
        return np.random.normal()


class LuckyShop(Shop):
    def step(self, action):
        self.fee = np.random.random()
        return super().step(action)


class Drifter(Meter):
    def pay(self):
        return np.std(np.array([0.0, self.steps // 150]))


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return first + next(index for index, line in enumerate(lines) if text in line)


def rows_of(env, compiles, settings=None, iterations=3):
    with loop_for(env, SMALL | (settings or {}) | {"env.compile": compiles}) as loop:
        loop.start()
        rows = untimed([loop.iterate() for _ in range(iterations)])
        return rows, loop._job.source.compilation


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (Shop, {"env.info_keys": ["cost.fee"]}),
        (Shop, {"batch_mode.name": "complete_episodes", "env.horizon": 7}),
        (Gambler, {"sampler.overlap": True}),
        (LuckyShop, {"env.kwargs": {"notebook": "sold"}, "fast_path": True}),
        (
            "pettingzoo.classic.tictactoe.tictactoe:raw_env",
            {"multi_agent.self_play": {"enabled": True}, "sampler.num_workers": 0},
        ),
    ],
)
def test_a_compiled_run_is_the_run_in_python(env, settings):
    rows, compilation = rows_of(env, True, settings)
    assert compilation.latest.steps > 700
    assert rows == rows_of(env, False, settings)[0]
    assert compilation.latest.step.is_thread_safe is (env not in (Gambler, LuckyShop))


def test_copies_step_side_by_side_on_threads():
    envs = [Meter() for _ in range(4)]
    for env in envs:
        env.reset()
    buffers = rlkit.EnvBuffers.of(Meter.observation_space, Meter.action_space, 4)
    compiled = compile_envs(envs, buffers, rlkit.Wanted())
    step = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_int64] * 2)(compiled.step.address)
    table_address, one_at_a_time = compiled.step.arrays[0].ctypes.data, threading.Lock()

    def play(copy):
        for _ in range(1000 * (copy + 1)):
            if step(copy, table_address):
                with one_at_a_time:
                    if compiled.stand_ins[copy].step(buffers.actions[copy])[2]:
                        compiled.stand_ins[copy].reset()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(play, range(4)))
    compiled.pause()
    assert [env.steps for env in envs] == [1000, 2000, 3000, 4000]
    assert compiled.steps > 9900


@pytest.mark.slow
def test_rounds_of_replay_are_those_in_python():
    settings = {"algorithm.name": "dqn", "fast_path": True, "model.fcnet_hiddens": [8]}
    settings["algorithm.num_steps_sampled_before_learning_starts"] = 50
    settings |= {
        "algorithm.steps_per_iteration": 400,
        "sampler.num_envs_per_worker": 2,
    }
    rows = {}
    for compiles in (True, False):
        with loop_for(Meter, settings | {"env.compile": compiles}) as loop:
            rows[compiles] = untimed([loop.iterate() for _ in range(2)])
    assert rows[True] == rows[False]


@pytest.mark.slow
def test_a_long_evaluation_is_compiled_and_plays_the_same(monkeypatch):
    monkeypatch.setattr(compiled_port, "STEPS_BEFORE_EVALUATING", 20)
    monkeypatch.setattr(Compiled, "_note_exit", counting(Compiled._note_exit, exits := []))
    played = []
    for compiles in (True, False):
        with loop_for(Shop, SMALL | {"env.compile": compiles, "evaluation.episodes": 30}) as loop:
            played.append(loop.evaluate())
    assert played[0] == played[1]
    assert 20 < len(exits) < 10 * played[0]["evaluation/length_mean"]


def counting(function, calls):
    return lambda *arguments: calls.append(None) or function(*arguments)


@pytest.mark.slow
def test_what_a_callback_changes_acts_from_the_next_step(monkeypatch):
    monkeypatch.setitem(globals(), "PRICE", 1.0)

    def on_iteration_end():
        globals()["PRICE"] += 1

    settings = {"callbacks": [on_iteration_end], "sampler.num_envs_per_worker": 1}
    rows, compilation = rows_of(Meter, True, settings | {"algorithm.train_batch_size": 1000}, 4)
    assert [row["episode/return_mean"] for row in rows] == [10, 20, 30, 40]
    assert compilation.latest.steps > 3900
    assert compilation.latest.compilations == 2  # the global is then read, and no longer a constant


@pytest.mark.slow
def test_calls_read_and_change_the_compiled_state():
    settings = SMALL | {"env.compile": True, "env.info_keys": ["cost.fee"], "env.horizon": 1}
    with rlkit.Trainer(Shop, keys(settings)) as trainer:
        trainer.step()
        sales = trainer.call("sales")
        assert [len(own) for own in sales] == [100] * 3
        trainer.call("set_wrapper_attr", "fee", 2.5)
        sales[0].clear()
        assert trainer.step()["episode/cost.fee"] == 2.5
        assert [len(own) for own in sales] == [100, 200, 200]
        assert trainer.plan["paths"]["env"] == "native"


class Tally(Meter):
    def __init__(self):
        self.seen = Counter(first=1)

    def pay(self):
        self.seen["step"] += 1
        if self.steps % 200 == 50 and self.steps < 300:
            self.rows = [np.zeros(2)]
        for row in getattr(self, "rows", ()):
            row += 1
        return 0.0


@pytest.mark.slow
def test_what_a_compiled_step_has_made_stays_the_object_that_a_call_gave():
    settings = SMALL | {"env.compile": True, "sampler.num_envs_per_worker": 1}
    with rlkit.Trainer(Tally, keys(settings)) as trainer:
        trainer.step()
        ((row,),) = trainer.call("rows")
        trainer.step()
        assert row.tolist() == [351, 351]
        assert trainer.call("seen") == [{"first": 1, "step": 600}]
        assert trainer._job.source.compilation.latest.steps > 580


class Walls(Meter):
    walls = frozenset({(3, 1), (0, 7), (5, 5), (2, 9)})

    def pay(self):
        total = 0
        for x, y in self.walls:
            total = (10 * total + x * y + self.steps) % 1009
        return total


def test_a_set_that_never_changes_is_gone_through_in_pythons_order():
    report = rlkit.testing.check_compiled_env(Walls, 100)
    assert (report.compiled_steps > 90, report.is_exact) == (True, True)


class Labeller(Meter):
    def reset(self, *, seed=None, options=None):
        self.label, self.lock = f"from step {getattr(self, 'steps', 0)}", threading.Lock()
        return super().reset()

    def step(self, action):
        *outcome, _ = super().step(action)
        return *outcome, {"note": f"step {self.steps}", "steps": self.steps}

    def pay(self):
        if hasattr(self, "mark"):
            del self.mark
        else:
            self.mark = self.lock
        return float(self.label == "from step 250") + hasattr(self, "mark")


@pytest.mark.slow
def test_new_texts_and_objects_do_not_each_lead_to_compiling_again():
    report = rlkit.testing.check_compiled_env(Labeller, 300, info_keys=["steps"])
    assert (report.obstacle, report.is_exact) == (None, True)
    assert report.compilations <= 5
    assert report.compiled_steps > 240


class Diarist(Meter):
    def __init__(self):
        self.diary = []

    def pay(self):
        n = self.steps
        self.diary += [n, n / 3, np.float32(n / 7), np.int8(n % 9), n > 9, None, "day", (n, [n])]
        return 0.0


@pytest.mark.slow
def test_a_long_history_is_written_back_with_its_types():
    diaries = []
    for compiles in (True, False):
        with rlkit.Trainer(Diarist, keys(SMALL | {"env.compile": compiles})) as trainer:
            trainer.step()
            diaries.append([(type(entry), entry) for entry in trainer.call("diary")[0]])
    assert len(diaries[0]) == 800
    assert diaries[0] == diaries[1]


def test_a_side_effect_happens_once(capsys):
    _, compilation = rows_of(Shop, True, {"env.kwargs": {"notebook": "sold"}})
    printed = capsys.readouterr().out.split()[1::2]
    assert sorted(map(int, printed)) == sorted([*range(40, 301, 40)] * 3)
    ((obstacle, count),) = compilation.latest.left_to_python().items()
    assert (obstacle.line, count) == (line_of(Shop.step, "print"), 21)


def test_copies_see_what_another_has_done_to_a_shared_list(monkeypatch):
    rows = []
    for compiles in (True, False):
        monkeypatch.setattr(Queue, "served", [])
        rows.append(rows_of(Queue, compiles, {"sampler.num_envs_per_worker": 2})[0])
        assert Queue.served == [step for step in range(25, 451, 25) for _ in range(2)]
    assert rows[0] == rows[1]


def test_the_envs_own_error_has_its_traceback():
    with pytest.raises(ZeroDivisionError) as caught:
        rows_of(Divider, True)
    assert caught.traceback[-1].name == "pay"
    assert caught.traceback[-1].locals["self"].steps == 150


def test_a_copy_that_raises_is_replaced():
    settings = {"sampler.on_env_error": "replace"}
    assert rows_of(Divider, True, settings, 2)[0] == rows_of(Divider, False, settings, 2)[0]


def test_a_wrong_step_is_caught_named_and_not_trained_on(monkeypatch, caplog):
    monkeypatch.setitem(table.TABLE, np.median, table.TABLE[np.max])
    with loop_for(Averager, SMALL | {"env.compile": True}) as loop:
        loop.iterate()
        with caplog.at_level(logging.WARNING, "rlkit"):
            (batch,) = loop.collect().batches.values()
        assert batch.size == 300
        assert not batch["reward"].any()  # new envs, of which none has come to its 150th step
        assert loop.follow_fallbacks()
        assert loop.plan.paths.env == "python"
    assert f"test_runs.py:{line_of(Averager.pay, 'np.median')}" in caplog.text


def test_a_wrong_step_ends_the_run_if_its_code_has_run_before(monkeypatch):
    monkeypatch.setitem(table.TABLE, np.std, table.TABLE[np.sum])
    with pytest.raises(rlkit.TrainingError, match=r"test_runs.py.*learned from wrong steps"):
        rows_of(Drifter, True, iterations=9)


def test_an_env_that_would_not_gain_goes_back_to_python():
    settings = {"callbacks": [on_episode_end], "fast_path": True, "stop.timesteps_total": 10**6}
    rows, compilation = rows_of(Meter, "auto", settings, 7)
    assert "needs Python" in compilation.obstacle.what
    assert rows[-1]["episode/return_mean"] == 10


def on_episode_end(episode):
    return None


@pytest.mark.parametrize(
    ("env", "settings", "said"),
    [
        (Meter, {}, "env       native code"),
        (Meter, {"stop.timesteps_total": 4000}, "in Python: a run of under 50,000 steps"),
        (Meter, {"sampler.num_workers": 2}, "in Python: sampler.num_workers=2"),
        (Talker, {}, f"in Python: it calls print (test_runs.py:{line_of(Talker.pay, 'print')})"),
    ],
)
def test_the_plan_says_how_the_env_is_stepped(env, settings, said):
    plan = make_job(env, settings | {"env.compile": "auto"}).plan
    assert said in describe_plan(plan, "it")
    assert plan.as_plain_data()["paths"]["env"] == ("native" if "native" in said else "python")


def test_an_env_that_has_to_compile_and_cannot_is_refused():
    with pytest.raises(rlkit.ConfigError, match=r"env.compile=true.*calls print.*Remove it"):
        make_job(Talker, {"env.compile": True})


def test_explain_shows_the_line_and_the_change(capsys):
    explain(invocation(keys(SMALL | {"env.id": Talker, "fast_path": True, "env.compile": "auto"})))
    assert 'print("paid")\n    Remove it, or print only now and then.' in capsys.readouterr().out


def test_a_file_that_was_edited_after_its_import_is_not_compiled(tmp_path):
    source = inspect.getsource(Meter)
    (path := tmp_path / "meter.py").write_text(source.replace("+= 1", "+= 2"), "utf-8")
    exec(compile(source, str(path), "exec"), namespace := {"gym": gym, "np": np, "PRICE": 1.0})
    (env := namespace["Meter"]()).reset()
    buffers = rlkit.EnvBuffers.of(env.observation_space, env.action_space, 1)
    assert "differs from its source" in compile_envs([env], buffers, rlkit.Wanted()).what

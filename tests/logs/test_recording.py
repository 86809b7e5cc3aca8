"""After a kill, a full disk, a resume, a fork or a sweep, a recording has every step once."""

import json
import multiprocessing
import os
import shutil
import signal
import sys
from contextlib import contextmanager
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch

import rlkit
from rlkit.cli.estimate import estimate
from rlkit.config.parse import parse_config
from rlkit.envs.info import EnvInfo
from rlkit.envs.spaces.actions import ActionCodec
from rlkit.logs import record_files, writer
from rlkit.logs.reading import read_logs
from rlkit.logs.recorded import with_keys_of_a_recording
from rlkit.models.beta import Beta
from rlkit.models.propensity import Propensity
from rlkit.server.serve import serve
from tests.helpers import (
    ROOT,
    cli,
    free_port,
    invocation,
    keys,
    read_results,
    wait_until,
)
from tests.logs.test_reading import logs_at
from tests.servers import served

either_format = pytest.mark.parametrize("path", ["steps.csv", "steps.parquet"])
on_posix = pytest.mark.skipif(sys.platform != "linux", reason="it forks, and sends signals")
ENV = "tests.logs.test_recording:Tagged"


class Tagged(gym.Env):
    """It shows a tag that no other episode has, and its age. The reward is the action."""

    observation_space, action_space = gym.spaces.Box(0, 2**24, (3,)), gym.spaces.Discrete(3)
    steps_until_the_kill = None

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.tag, self.age = np.random.default_rng().integers(2**16, size=2), 0
        return np.array([*self.tag, 0], "f4"), {}

    def step(self, action):
        if Tagged.steps_until_the_kill is not None:
            Tagged.steps_until_the_kill -= 1
            if not Tagged.steps_until_the_kill:
                os.kill(os.getpid(), signal.SIGKILL)
        self.age += 1
        ends = self.np_random.random() < 0.1, self.age == 12
        return np.array([*self.tag, self.age], "f4"), float(action), *ends, {}


def on_train_batch(batch, run):
    """Keep an account of our own. An iteration that is done again replaces its earlier one."""
    steps = np.column_stack([batch["obs"], batch["action"]]).tolist()
    with Path("trained.jsonl").open("a") as file:
        file.write(json.dumps([run.iteration, steps]) + "\n")


def trained_steps():
    by_iteration = dict(map(json.loads, Path("trained.jsonl").read_text().splitlines()))
    return sorted(step for steps in by_iteration.values() for step in steps)


def recorded_steps(path):
    """Read it with rlkit's reader, and check that its episodes are the env's."""
    logs = logs_at(str(path))
    assert logs.has_action.tolist() == logs.is_step.tolist()
    assert logs.obs[:, 2].tolist() == logs.age.tolist()
    tags = logs.obs[logs.starts, :2]
    assert logs.obs[:, :2].tolist() == tags.repeat(logs.lengths, 0).tolist()
    assert len(np.unique(tags, axis=0)) == len(tags)
    return sorted(np.column_stack([logs.obs, logs.reward])[logs.is_step].tolist())


def has_rows(path):
    if Path(path).is_file():
        return Path(path).read_bytes().count(b"\n") > 1
    return any(Path(path).glob("*.parquet"))


def settings(path, iterations, **more):
    own = {"data.record": path, "stop.iterations": iterations, "fast_path": False}
    own |= {"callbacks": ["tests.logs.test_recording:on_train_batch"]}
    return keys(own | {"checkpoints.every_iterations": 2} | more, B=40, N=3, epochs=1)


def resume(iterations, source="run", run_dir=None, **more):
    own = {"resume": str(source), "stop.iterations": iterations} | more
    return rlkit.train(None, own, run_dir=run_dir)


def exit_code_of(work):
    process = multiprocessing.get_context("fork").Process(target=work)
    process.start()
    process.join(120)
    return process.exitcode


@contextmanager
def files_of_at_most(size):
    import resource

    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.fixture
def hasty(monkeypatch):
    monkeypatch.setattr(writer, "_SECONDS_BETWEEN_WRITES", 0.005)
    monkeypatch.setattr(record_files, "_SMALL_PART_BYTES", 4000)


@pytest.fixture
def policy():
    return rlkit.train(ENV, settings(None, 1, callbacks=[]), run_dir="policy").policy


@pytest.mark.slow
@on_posix
@either_format
@pytest.mark.usefixtures("hasty", "policy")  # whose run has loaded what the others need
def test_a_run_that_is_killed_again_and_again_records_each_step_once(path):
    def train_until_killed():
        Tagged.steps_until_the_kill = steps
        rlkit.train(ENV, settings(path, 30, auto_resume=True), run_dir="run")

    # The first kill comes before any checkpoint.
    for steps in [70, *np.random.default_rng(0).integers(90, 250, 4).tolist()]:  # noqa: B007
        assert exit_code_of(train_until_killed) == -signal.SIGKILL
        if has_rows(path):
            logs = logs_at(path)
            assert logs.obs[:, 2].tolist() == logs.age.tolist()
    resume(30)
    assert recorded_steps(path) == trained_steps()
    assert len(trained_steps()) == read_results("run")[-1]["timesteps_total"] == 1200


@pytest.mark.slow
@either_format
def test_a_resume_finds_its_recording_from_any_folder_and_any_checkpoint(path, monkeypatch):
    rlkit.train(ENV, settings(path, 4), run_dir="run")
    Path("run/checkpoints/iteration_000004.pt").write_bytes(b"damaged")
    home = Path.cwd()
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    shutil.move(home / "trained.jsonl", ".")
    shutil.move(home / "run", "moved")
    resume(5, "moved")
    resume(5, "moved")
    assert not Path(path).exists()
    assert recorded_steps(home / path) == trained_steps()
    assert len(trained_steps()) == 200


@pytest.mark.slow
@either_format
def test_a_fork_and_a_copy_record_their_own_steps_in_their_own_folders(path):
    rlkit.train(ENV, settings(path, 2), run_dir="run")
    original = recorded_steps(path)
    resume(3, run_dir="fork")
    resume(4, "fork")
    assert sorted(original + recorded_steps(f"fork/{path}")) == trained_steps()
    shutil.copytree("run", "copy")
    resume(3, "copy")
    assert recorded_steps(path) == original
    Path("all").mkdir()
    for number, own in enumerate([path, f"fork/{path}", f"copy/{path}"]):
        shutil.move(own, f"all/{number}{path}")
    assert len(recorded_steps("all")) == 80 + 80 + 40
    with pytest.raises(rlkit.ConfigError, match="exists already"):
        resume(3, run_dir="other", **{"data.record": "all"})


def test_a_run_that_was_killed_as_it_began_records_where_it_was_asked_to():
    rlkit.Trainer(ENV, settings("steps.csv", 1), run_dir="run").close()
    Path("run/recording.json").unlink()  # which is written just after the config
    resume(1)
    assert recorded_steps("steps.csv") == trained_steps()


def test_a_resume_under_another_name_leaves_the_first_file_as_it_was_at_the_checkpoint():
    rlkit.train(ENV, settings("first.csv", 4), run_dir="run")
    Path("run/checkpoints/iteration_000004.pt").unlink()
    resume(5, **{"data.record": "second.csv"})
    assert sorted(recorded_steps("first.csv") + recorded_steps("second.csv")) == trained_steps()


@pytest.mark.slow
def test_a_resume_removes_no_steps_but_its_own(policy):
    rlkit.train(ENV, settings("steps.csv", 2), run_dir="run")
    with policy.record("steps.csv", append=True) as log:
        play(log, 1)
    before = Path("steps.csv").read_bytes()
    with pytest.raises(rlkit.ConfigError, match="other steps added"):
        resume(3)
    assert Path("steps.csv").read_bytes() == before


@pytest.mark.slow
@on_posix
def test_a_run_whose_disk_fills_leaves_whole_rows_and_resumes():
    small = {"model.fcnet_hiddens": [2]}  # so that its checkpoints are smaller than its log
    with files_of_at_most(40_000), pytest.raises(rlkit.TrainingError, match=r"Cannot write .*csv"):
        rlkit.train(ENV, settings("steps.csv", 25, **small), run_dir="run")
    assert 0 < len(pd.read_csv("steps.csv").dropna()) < 1000
    assert Path("steps.csv").read_bytes().endswith(b"\n")
    resume(25)
    assert recorded_steps("steps.csv") == trained_steps()
    assert len(trained_steps()) == 1000


def play(log, episodes, pause=lambda: None):
    env, steps = Tagged(), []
    for episode in range(episodes):
        (seen, _), ends = env.reset(seed=episode), [False]
        while not any(ends):
            action = len(steps) % 3
            later, reward, *ends, _ = env.step(action)
            log.add("the same key", seen, action, reward)
            steps.append([*seen, action])
            seen = later
        pause()
        log.end("the same key", None if ends[0] else seen, terminated=ends[0])
    return steps


@on_posix
@either_format
def test_a_writer_keeps_its_steps_until_the_disk_has_room(path, policy):
    with policy.record(path) as log:
        first = play(log, 3)
        log.flush()
        rest = play(log, 300)
        with files_of_at_most(6000), pytest.raises(rlkit.TrainingError, match="File too large"):
            log.flush()
        assert recorded_steps(path) == sorted(first)
    assert recorded_steps(path) == sorted(first + rest)


@either_format
@pytest.mark.usefixtures("hasty")
def test_steps_reach_the_disk_unasked_and_an_end_may_come_after_them(path, policy):
    with policy.record(path) as log:
        log.add("slow", [9, 9, 0], 0, 0)
        wait_until(lambda: has_rows(path))
        log.end("slow", terminated=True)
        steps = play(log, 10, pause=log.flush)
    assert recorded_steps(path) == sorted([[9, 9, 0, 0], *steps])
    with policy.record(f"prompt_{path}") as log:
        play(log, 10)
    late, prompt = logs_at(path), logs_at(f"prompt_{path}")
    assert late.terminated.tolist() == [True, *prompt.terminated]


@pytest.mark.parametrize("lost", [1, 2, 9, 30])
def test_a_row_that_a_kill_has_torn_is_not_read_and_the_next_writer_mends_it(policy, lost):
    with policy.record("steps.csv") as log:
        for episode in range(3):
            log.add(episode, [episode, 0, 0], 1, 1)
            log.end(episode, terminated=True)
    os.truncate("steps.csv", Path("steps.csv").stat().st_size - lost)
    Path(".steps.csv.lock").touch()  # which a kill leaves too
    assert len(recorded_steps("steps.csv")) == 2
    with policy.record("steps.csv", append=True) as log:
        later = play(log, 2)
    whole = [[episode, 0, 0, 1] for episode in range(3 if lost == 1 else 2)]
    assert recorded_steps("steps.csv") == sorted(whole + later)


@either_format
def test_a_recording_that_is_moved_away_goes_on_in_a_new_file(path, policy):
    with policy.record(path) as log:
        first = play(log, 3)
        log.flush()
        shutil.move(path, f"old_{path}")
        second = play(log, 3)
    assert (recorded_steps(f"old_{path}"), recorded_steps(path)) == (sorted(first), sorted(second))


def test_what_would_spoil_a_recording_is_refused(policy):
    with policy.record("steps.csv") as log:
        for observation, reward in ([[0, np.nan, 0], 1], [[0, 0, 0], np.inf]):
            with pytest.raises(ValueError, match="finite"):
                log.add(0, observation, 1, reward)
        with pytest.raises(rlkit.ConfigError, match="being written by another"):
            policy.record("steps.csv", append=True)
        steps = play(log, 2)
    with pytest.raises(ValueError, match="has been closed"):
        play(log, 1)
    assert recorded_steps("steps.csv") == sorted(steps)
    Path("mine.csv").write_text("day,price")
    with pytest.raises(rlkit.ConfigError, match="its columns differ in episode"):
        policy.record("mine.csv", append=True)
    assert Path("mine.csv").read_text() == "day,price"
    assert not list(Path().glob(".*.lock"))


@pytest.mark.slow
@either_format
def test_a_recording_of_an_earlier_release_is_read_and_left_as_it_is(path):
    rlkit.train(ENV, settings(path, 1), run_dir="run")
    Path("run/recording.json").unlink()  # as such a run has none
    shutil.move(path, f"aside_{path}")
    shutil.copytree(ROOT / "tests/fixtures/recorded", ".", dirs_exist_ok=True)
    resume(2)
    assert logs_at(path).is_step.sum() == len(recorded_steps(f"run/{path}")) == 40


@pytest.mark.slow
@pytest.mark.usefixtures("own_token")
@either_format
def test_a_run_estimates_from_its_own_served_logs_whatever_its_columns_were(path):
    rng = np.random.default_rng(0)
    shop = {"Tag": np.arange(120) // 4, "sky now": rng.choice(["sun", "=rain"], 120)}
    shop |= {"stock": rng.normal(size=120), "discount": rng.choice([0, 10, 20], 120)}
    shop |= {"profit": rng.normal(size=120), "closed": np.arange(120) % 4 == 3}
    pd.DataFrame(shop).to_csv("shop.csv", sep=";", decimal=",", encoding="utf-16", index=False)
    columns = {"episode": "Tag", "obs": ["stock", "sky now"], "action": ["discount"]}
    own = {"data.columns": columns | {"reward": "profit", "terminated": "closed"}}
    own |= {"data.path": "shop.csv", "data.separator": "semicolon", "data.decimal": "comma"}
    own |= {"data.encoding": "utf-16", "data.categorical": ["discount"], "data.holdout": 0}
    rlkit.train(None, keys(own | {"algorithm": "bc", "stop.updates": 2}), run_dir="run")

    def simulate(port):
        with rlkit.Client(f"http://127.0.0.1:{port}") as client:
            for stock in rng.normal(size=20):
                assert client.start({"stock": stock, "sky now": "=rain"}) in (0, 10, 20)
                client.step({"stock": stock + 1, "sky now": "sun"}, 1)
                client.step({"stock": stock + 2, "sky now": "sun"}, 2, terminated=True)

    served(simulate, "run", {"data.record": path})
    estimate(invocation({"checkpoint": "run", "data.path": path}, "."))
    assert json.loads(Path("estimate.json").read_text())["estimate/logged_return"] == 3


def test_steps_of_any_fixed_spaces_are_read_back_exactly():
    seen = gym.spaces.Dict(
        clock=gym.spaces.Box(0, 2e9, (1,), np.float64),
        clock_next=gym.spaces.Box(-1, 1, (2, 2), np.float16),
        kind=gym.spaces.Discrete(3, start=-1),
        parts=gym.spaces.Tuple([gym.spaces.MultiBinary(2), gym.spaces.Box(0, 255, (2,), np.uint8)]),
        seed=0,
    )
    done = gym.spaces.Dict(turn=gym.spaces.Box(0, 7, (2,)), gear=gym.spaces.Discrete(4), seed=0)
    env = EnvInfo(seen, done, has_mask_method=True, is_float64=True)
    steps = [(seen.sample(), done.sample(), [0, 1, 1, n % 2]) for n in range(20)]
    for path in ("steps.csv", "steps.parquet"):
        with rlkit.LogWriter(path, env) as log:
            for number, (observation, action, mask) in enumerate(steps):
                log.add(0, observation, action, number / 7, propensity=0.3, action_mask=mask)
            log.end(0, terminated=True)
        config = with_keys_of_a_recording(parse_config({"data.path": path}), env, ["data.path"])
        logs = read_logs(config, env, 2**30)
        assert logs.obs.tolist() == [env.observations.encode(x, m).tolist() for x, _, m in steps]
        assert logs.action.tolist() == [env.actions.encode(x)[0].tolist() for _, x, _ in steps]
        assert logs.reward.tolist() == np.float32(np.arange(20) / 7).tolist()


@pytest.mark.slow
@pytest.mark.usefixtures("own_token", "policy")
@either_format
def test_a_server_records_open_episodes_and_goes_on_after_a_restart(path):
    def simulate(port):
        with rlkit.Client(f"http://127.0.0.1:{port}") as client:
            for tag, length in [(0, 2), (1, 0), (2, 3), (3, 2)]:
                action = client.start([life, tag, 0])
                for age in range(length):
                    steps.append([life, tag, age, action])
                    is_over = (tag, age) == (0, 1)
                    action = client.step([life, tag, age + 1], action, terminated=is_over)

    steps = []
    for life in range(2):  # noqa: B007
        served(simulate, "policy", {"data.record": path, "evaluation.deterministic": False})
    assert recorded_steps(path) == sorted(steps)


@pytest.mark.slow
@on_posix
@pytest.mark.usefixtures("own_token", "policy")
def test_a_servers_steps_outlive_a_kill_and_a_hang_up():
    def start_serving():
        signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the tests may be run with nohup
        serve(invocation({"checkpoint": "policy", "port": port, "data.record": "steps.csv"}))

    port = free_port()
    with rlkit.Client(f"http://127.0.0.1:{port}", patience_s=60) as client:
        for life, ending in enumerate([signal.SIGKILL, signal.SIGHUP]):
            (server := multiprocessing.get_context("fork").Process(target=start_serving)).start()
            try:
                client.start([life, 0, 0])
                for age in (1, 2, 3):
                    client.step([life, 0, age], 1)
                if ending == signal.SIGKILL:
                    wait_until(lambda: has_rows("steps.csv"))
                    wait_until(lambda: Path("steps.csv").read_text().count("\n") == 4)
            finally:
                os.kill(server.pid, ending)
                server.join(60)
    logs = logs_at("steps.csv")
    assert logs.obs[logs.has_action].tolist() == [[n, 0, age] for n in (0, 1) for age in range(3)]
    assert logs.lengths.tolist() == [3, 4]


@pytest.mark.slow
def test_each_job_of_a_sweep_has_a_recording_of_its_own():
    Path("conf/experiment").mkdir(parents=True)
    for name, path in {"shared": "steps.csv", "named": "steps/${seed}.csv"}.items():
        Path(f"conf/experiment/{name}.yaml").write_text(f"data:\n  record: {path}\n")
    plain = f"env.id={ENV}", "stop.iterations=1", "algorithm.train_batch_size=16", "device=cpu"
    plain += "tracking.enabled=false", "fast_path=false", "hydra.sweep.dir=sweep"
    cli("--config-dir", "conf", "-m", "+experiment=shared,named", "seed=0,1", *plain)
    places = ["steps/0.csv", "steps/1.csv", "sweep/0/steps.csv", "sweep/1/steps.csv"]
    assert sorted(path.as_posix() for path in Path().rglob("*.csv")) == places
    assert [len(recorded_steps(place)) for place in places] == [16] * 4


def test_a_distribution_that_draws_on_the_host_has_propensities_beside_a_model_that_is_not():
    propensity = Propensity(ActionCodec(gym.spaces.Box(0, 10, (2,)))).to("meta")
    flat = Beta(torch.full((1, 4), -30.0))  # both of its shapes are 1
    density = propensity(flat, torch.zeros(1, 2)).exp()
    assert density.tolist() == pytest.approx([1 / 100], rel=1e-4)

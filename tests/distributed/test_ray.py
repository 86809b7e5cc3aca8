"""Sampling on a real Ray cluster of two nodes on this machine."""

import os
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import rlkit
from rlkit.distributed.ray_session import offline_environment
from rlkit.envs.vector.worker_failures import WorkerError
from rlkit.processes import environment
from tests.backends.test_torch_code import Scaled, Shrink
from tests.games import HigherWins, Script, always, league
from tests.helpers import cli, collect, free_port, iterate, keys, learn, loop_for, read_results
from tests.toys import Levelled

pytestmark = pytest.mark.slow

TROUBLED = "tests.troubled:Troubled"


@pytest.fixture(scope="module")
def offline(tmp_path_factory):
    assert "ray" not in sys.modules, "it reads its variables when it is imported"
    with environment(offline_environment(tmp_path_factory.mktemp("home"))):
        yield


@pytest.fixture(scope="module")
def cluster(offline):
    """Its nodes cannot import the tests: whatever they need of them must be sent."""
    from ray.cluster_utils import Cluster

    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("PYTHONPATH", raising=False)
        patch.chdir("/")
        local = {"node_ip_address": "127.0.0.1", "num_cpus": 1, "object_store_memory": 10**8}
        nodes = Cluster(initialize_head=True, head_node_args=local | {"include_dashboard": False})
        nodes.second = nodes.add_node(**local)
        yield nodes
        nodes.shutdown()


def on(cluster, **more):
    return {"sampler.address": cluster.address, "sampler.num_workers": 2, **more}


def test_a_users_module_and_plugin_reach_the_workers(cluster):
    Path("rules.py").write_text("LENGTH = 7")
    Path("maze.py").write_text(
        "import gymnasium as gym, rules\n"
        "gym.register('Maze-v0', 'maze:make', max_episode_steps=rules.LENGTH)\n"
        "def make(): return gym.make('Pendulum-v1').unwrapped\n"
    )
    Path("mine.py").write_text(
        "import rlkit, torch\n"
        "class Thin(torch.nn.Linear):\n"
        "    def __init__(self, spec): super().__init__(spec.observation_shape[0], 3)\n"
        "@rlkit.hookimpl\n"
        "def register_models(register): register('thin', Thin)\n"
    )
    arguments = "env.id=maze:Maze-v0 plugins=[mine.py] model.custom_model=thin sampler=ray "
    arguments += "batch_mode=complete_episodes algorithm.train_batch_size=100 stop.iterations=2 "
    arguments += "sampler.num_envs_per_worker=2 model=attention tracking.enabled=false device=cpu"
    done = cli(
        *arguments.split(), f"sampler.address={cluster.address}", "hydra.run.dir=run", env={}
    )
    assert "4 env copies on 2 Ray workers" in done.stdout
    for row in read_results("run"):
        assert (row["batch/realized"], row["batch/episodes"]) == (4 * 28, 16)
        assert row["batch/logp_error"] < 1e-4


def test_a_team_with_exact_agent_steps(cluster):
    options = on(cluster, count_steps_by="agent_steps")
    with loop_for("tests.teams:Scripted", options, B=51, N=1) as loop:
        rows = [iterate(loop) for _ in range(3)]
    assert [row["batch/realized"] for row in rows] == [51] * 3
    # An episode has 13 rows, of which one waits for its end. The workers owe 77 and 76.
    assert [row["batch/episodes"] for row in rows] == [4, 4, 3]
    assert rows[-1]["episode/return_mean"] == 23


def test_turns_and_self_play(cluster):
    with loop_for(Script, on(cluster), B=7, N=1) as loop:
        rows = [tuple(row) for _ in range(6) for row in collect(loop)["obs"].tolist()]
    assert len(rows) == len(set(rows)) == 6 * 7
    options = on(cluster) | league(current=0, uniform=0, prioritized=1)
    with loop_for(HigherWins, options, B=100, N=2) as loop:
        for steps, number in enumerate((0, 4, 2, 2, 2)):
            always(loop, number)
            loop.progress.timesteps = min(steps, 1)
            rewards = collect(loop)["reward"]
    assert rewards.mean() < -0.9  # it is given the snapshot that beats it


def test_two_trainers_share_ray_and_call_reaches_their_copies(cluster):
    options = on(cluster, **{"sampler.num_workers": 1, "env.wrappers": ["FlattenObservation"]})
    first = rlkit.Trainer(Levelled, keys(options, N=2, B=8))
    with rlkit.Trainer(Levelled, keys(options, N=3, B=6)) as second:
        with first:
            assert first.call("set_level", 3) == [1, 1]
            assert first.step()["episode/return_mean"] == 2 * 3
        with pytest.raises(rlkit.ConfigError, match=r"Did you mean level\?"):
            second.call("levle")
        assert second.call("level") == [1, 1, 1]
        assert second.step()["episode/return_mean"] == 2


def test_infos_and_copy_numbers_cross_the_cluster(cluster):
    class Numbered(Levelled):
        def __init__(self, copy_index):
            super().__init__()
            self.index = copy_index

        def step(self, action):
            return *super().step(action)[:4], {"cost": self.level, "success": self.index == 0}

    options = keys(on(cluster, **{"env.info_keys": ["cost"]}), N=2, B=8)
    with rlkit.Trainer(Numbered, options) as trainer:
        trainer.call("set_level", 3)
        metrics = trainer.step()
        assert trainer.call("index") == [0, 1, 2, 3]
    assert (metrics["episode/cost"], metrics["episode/success_rate"]) == (2 * 3, 1 / 4)


def test_a_worker_compiles_its_copies(cluster, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    Path("dial.py").write_text(
        "import gc\n"
        "from gymnasium.envs.classic_control import CartPoleEnv\n"
        "class Dial(CartPoleEnv):\n"
        "    def compiled_steps(self):\n"
        "        from rlkit.env_compiler.compiled import Compiled\n"
        "        return sum(x.steps for x in gc.get_objects() if type(x) is Compiled)\n"
    )
    rows = []
    for compiles in (True, False):
        options = on(cluster, **{"sampler.num_workers": 1, "env.compile": compiles})
        with rlkit.Trainer("dial:Dial", keys(options, N=2, B=400)) as trainer:
            rows.append([trainer.step()["episode/return_mean"] for _ in range(2)])
            assert (trainer.call("compiled_steps")[0] > 700) == compiles
    assert rows[0] == rows[1]


def test_an_envs_error_keeps_its_traceback(cluster):
    options = on(cluster) | {"env.kwargs": {"trouble": "raise"}, "sampler.num_workers": 1}
    with pytest.raises(WorkerError, match=r"(?s)Worker 0 .*troubled.py.*ArithmeticError: at step"):
        rlkit.train(TROUBLED, keys(options, N=1, B=200))
    assert not sys.modules["ray"].is_initialized()


def test_every_batch_is_exact_when_a_node_goes(cluster, capsys):
    options = on(cluster) | {"model.use_lstm": True, "env.horizon": 25}
    with loop_for(TROUBLED, options, B=101, N=3, L=7, epochs=1) as loop:
        next_age, counts, restarts, deadline = np.zeros(6), 0, [0], time.monotonic() + 120
        # A worker can outlive its node for a moment, so the loss may come some batches later.
        while restarts.count(1) < 3:
            assert time.monotonic() < deadline
            iteration = len(restarts) - 1
            if iteration == 3:
                cluster.remove_node(cluster.second, allow_graceful=False)
            batch = collect(loop)
            counts += batch.counts
            # The env observes its step, so rows are whole and in order exactly if these agree.
            assert (batch["obs"][:, 0] == batch["age"]).all()
            assert (batch["truncated"] == (batch["age"] == 24)).all()
            assert (
                batch.bootstrap_rows()[1][:, 0] == batch["age"][batch.bootstrap_rows()[0]] + 1
            ).all()
            lasts = np.cumsum(batch.counts) - 1
            went_on = batch["age"][lasts - batch.counts + 1] == next_age
            next_age = (batch["age"][lasts] + 1) % 25
            row = learn(loop, batch)
            assert row["batch/realized"] == 101
            assert went_on.sum() == 6 or row["sampler/restarts"] > restarts[-1]
            restarts.append(row["sampler/restarts"])
            assert row["batch/logp_error"] < 1e-4
    assert np.ptp(counts) <= 1
    assert (restarts[3], restarts[-1]) == (0, 1)
    assert row["episode/return_mean"] == 25
    assert "was lost" in capsys.readouterr().err


def test_a_local_ray_where_it_has_never_run_with_batched_envs_and_replay(tmp_path):
    arguments = "sampler=ray algorithm=dqn env.vectorize=native sampler.rollout_fragment_length=25"
    more = "stop.iterations=2", "tracking.enabled=false", "device=cpu", "hydra.run.dir=run"
    (home := tmp_path / "home").mkdir()
    cli(
        *arguments.split(), *more, "strict=true", env={"RAY_ADDRESS": os.devnull, "HOME": str(home)}
    )
    assert (home / ".ray/auth_token").stat().st_mode & 0o777 == 0o600
    first, second = read_results("run")
    assert second["batch/replay_ratio"] == pytest.approx(16, abs=64 / second["batch/new_steps"])
    assert second["timesteps_total"] == first["batch/new_steps"] + second["batch/new_steps"]


def test_a_sweep_on_hydras_ray_launcher(offline):
    options = "stop.iterations=1", "algorithm.train_batch_size=64", "device=cpu", "seed=0,1"
    launcher = (
        "hydra/launcher=ray",
        "hydra.launcher.ray.init.address=local",
        "+hydra.launcher.ray.init.include_dashboard=false",
    )
    cli(
        "-m",
        *launcher,
        *options,
        "hydra.sweep.dir=sweep",
        "tracking.enabled=false",
        env={},
    )
    first, second = (read_results(f"sweep/{job}")[0] for job in range(2))
    assert first["batch/realized"] == second["batch/realized"] == 64
    assert first["loss/value"] != second["loss/value"]


def test_an_attribute_that_a_callback_changes_reaches_the_workers(offline):
    options = {"model.custom_model": Scaled, "callbacks": [Shrink], "sampler.backend": "ray"}
    history = rlkit.train(None, keys(options | {"stop.iterations": 4}, B=64, epochs=2)).history
    assert max(row["batch/logp_error"] for row in history) < 1e-4


def test_an_address_with_no_cluster_is_refused():
    with pytest.raises(rlkit.ConfigError, match=r"sampler.address=.*cannot be reached"):
        rlkit.train(None, keys({"sampler.address": f"127.0.0.1:{free_port()}"}))


def test_rays_head_has_no_reason_to_look_for_a_cloud(offline, monkeypatch):
    from ray._common.usage import usage_lib

    monkeypatch.setattr(usage_lib, "get_cloud_from_metadata_requests", lambda: "it looked")
    config = usage_lib.get_cluster_config_to_report(Path.home() / "ray_bootstrap_config.yaml")
    assert config.cloud_provider is None

"""Machines with limits, or without what Linux has."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import rlkit
from rlkit.config.parse import parse_config
from rlkit.execution.host import threads as thread_limits
from rlkit.job import prepare_job
from rlkit.planning import limits
from rlkit.planning.machine import Machine, probe_machine
from rlkit.training.devices import with_sizes
from tests.helpers import ROOT, keys, loop_for, make_job


@pytest.mark.slow
def test_a_limit_on_the_address_space_counts():
    command = f"ulimit -v 2000000; {sys.executable} -m rlkit command=plan device=cpu "
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    command += "algorithm.train_batch_size=2e7"
    done = subprocess.run(["bash", "-c", command], env=environment, capture_output=True, text=True)
    assert "the machine has 2.0 GB for it. Lower algorithm.train_batch_size" in done.stderr


def test_workers_take_memory():
    with pytest.raises(rlkit.ConfigError, match=r"Lower sampler.num_workers=4096"):
        prepare_job(parse_config(keys(workers=4096, N=1, B=4096)), machine=Machine("cpu", 10**10))


GROWTH = """
import psutil
from tests.helpers import iterate, loop_for
attention = {"model.use_attention": True}
with loop_for(None, attention, B=40, N=2, epochs=1) as loop:
    iterate(loop)
before = psutil.Process().memory_info().rss
with loop_for(None, attention, B=8000, M=8000, N=64, epochs=2) as loop:
    iterate(loop)
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
print((1024 * int(peak.split()[1]) - before) / loop.plan.memory_bytes)
"""


@pytest.mark.slow
def test_attention_stays_within_its_plan():
    share = subprocess.check_output([sys.executable, "-c", GROWTH], cwd=ROOT)
    assert 0.3 < float(share) < 1


def write_files(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text + "\n", encoding="utf-8")


@pytest.mark.parametrize(
    "files",
    [
        {"own": "0::/", "groups/cpu.max": "350000 100000", "groups/memory.max": "1000000"},
        {
            "own": "0::/slurm/job_7/step_0",
            "groups/slurm/job_7/cpu.max": "300000 100000",
            "groups/slurm/job_7/memory.max": "1000000",
            "groups/slurm/job_7/step_0/cpu.max": "max 100000",
            "groups/slurm/job_7/step_0/memory.max": "max",
            "groups/slurm/job_8/memory.max": "5",
        },
        {
            "own": "5:memory:/slurm/job_7\n3:cpu,cpuacct:/docker/abc\n2:pids:/other",
            "groups/memory/slurm/job_7/memory.limit_in_bytes": "1000000",
            "groups/memory/other/memory.limit_in_bytes": "5",
            "groups/cpu/cpu.cfs_quota_us": "150000",
            "groups/cpu/cpu.cfs_period_us": "50000",
        },
    ],
    ids=["container", "nested", "version 1"],
)
def test_the_limits_of_a_control_group_count(files, monkeypatch):
    write_files(files)
    monkeypatch.setattr(limits, "_OWN_GROUPS", Path("own"))
    monkeypatch.setattr(limits, "_GROUPS", Path("groups"))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    machine = probe_machine("cpu")
    assert (machine.cores, machine.memory_bytes) == (3, 1_000_000)


@pytest.mark.parametrize("given", [{"MEM_PER_NODE": 12}, {"MEM_PER_CPU": 4, "CPUS_ON_NODE": 3}])
def test_the_memory_of_a_slurm_job_counts(given, monkeypatch):
    for name, value in given.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    assert probe_machine("cpu").memory_bytes == 12 * 2**20


def test_a_gru_is_planned_at_three_quarters_of_an_lstm():
    gru = make_job(None, {"model.memory": "gru", "model.memory_config": {"size": 256}})
    lstm = make_job(None, {"model.use_lstm": True, "model.lstm_cell_size": 256})
    ratio = with_sizes(gru).plan.memory_bytes / with_sizes(lstm).plan.memory_bytes
    assert ratio == pytest.approx(0.75, abs=0.1)


def test_a_custom_model_that_does_not_fit_is_refused_before_its_first_step(monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "20")
    options = keys({"model.custom_model": lambda spec: torch.nn.Linear(4, 50_000)}, B=8)
    with pytest.raises(rlkit.ConfigError, match=r"has 21.0 MB for it. Lower the size of model.cus"):
        rlkit.train(None, options)


TAKEN = """
import gymnasium as gym, psutil, rlkit, torch
from tests.helpers import keys

class Bytes(gym.vector.VectorEnv):
    metadata = {"cuda_graph": True, "autoreset_mode": gym.vector.AutoresetMode.SAME_STEP}
    single_observation_space = gym.spaces.Box(0, 255, (2048,), "uint8")
    single_action_space = gym.spaces.Discrete(2)

    def __init__(self, num_envs, device):
        self.num_envs, self.obs = num_envs, torch.ones(num_envs, 2048, dtype=torch.uint8)

    def reset(self, **options):
        return self.obs, {}

    def step(self, action):
        return self.obs, action.float(), action < 0, action < 0, {"final_obs": self.obs}

def taken(env, options):
    open("/proc/self/clear_refs", "w").write("5")
    before = psutil.Process().memory_info().rss
    plan = rlkit.train(env, options | {"stop.iterations": 2}).plan
    peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
    return (1024 * int(peak.split()[1]) - before) / plan["memory_bytes"]

taken(None, keys(B=16))
gru = {"model.memory": "gru", "model.memory_config": {"size": 700}}
print(taken(None, keys(gru, B=16, N=2, L=2, epochs=3)))
print(taken(Bytes, keys({"env.vectorize": "tensor"}, B=32768, N=1024, M=1024, epochs=1)))
"""


@pytest.mark.slow
def test_a_wide_memory_and_a_tensor_env_stay_within_their_plans():
    env = os.environ | {"PYTHONPATH": str(ROOT)}
    shares = subprocess.check_output([sys.executable, "-c", TAKEN], env=env).split()
    assert [0.4 < float(share) < 1 for share in shares] == [True, True], shares


@pytest.mark.parametrize(
    ("env", "hiddens", "threads"),
    [(None, [64, 64], 1), (None, [1024, 512], 3), ("tests.toys:tiny_images", [8], 3)],
)
def test_by_default_only_large_updates_are_shared_among_threads(env, hiddens, threads):
    with thread_limits(3), loop_for(env, {"model.fcnet_hiddens": hiddens, "fast_path": False}):
        assert torch.get_num_threads() == threads

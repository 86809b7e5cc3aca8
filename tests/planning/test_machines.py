"""Machines with limits, or without what Linux has."""

import os
import subprocess
import sys

import pytest

import rlkit
from rlkit.config.parse import parse_config
from rlkit.job import prepare_job
from rlkit.planning.machine import Machine
from tests.helpers import ROOT, keys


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

"""Several learners, in real processes."""

import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import torch

import rlkit
from rlkit.distributed.learners import messages, tensor_group
from rlkit.planning import machine
from tests.helpers import (
    ROOT,
    free_port,
    keys,
    make_job,
    read_results,
    start_cli,
    wait_until,
    weights,
)

UNTRACKED = "tracking.enabled=false", "device=cpu"
NORMALIZED = {"env.normalize_obs": True, "env.normalize_reward": True, "stop.iterations": 2}


class Penalty:
    """A loss that depends on state which only the first learner's postprocessing changes."""

    views = {"next": rlkit.View("obs", 1)}  # noqa: RUF012

    def __init__(self):
        self.weight = 0

    @rlkit.hookimpl
    def on_run_start(self, run):
        self.scale = run.add_parameter("scale", 1.0, lr=0.1)

    @rlkit.hookimpl
    def postprocess_batch(self, batch):
        self.weight += 1
        batch["own"] = batch["obs"][:, 0]

    @rlkit.hookimpl
    def loss(self, rows, value):
        return self.weight * (value - self.scale() * rows["own"] - rows["next"][:, 1]).square()

    @rlkit.hookimpl
    def state_dict(self):
        return self.weight

    @rlkit.hookimpl
    def load_state_dict(self, state):
        self.weight = state


def assert_same_run(ours, alone):
    for policy in alone.policies:
        got, expected = (weights(r.policies[policy]._model) for r in (ours, alone))
        torch.testing.assert_close(got, expected, rtol=1e-4, atol=2e-5)
    compared = [n for n in alone.metrics if not n.startswith("time/") and "Penalty" not in n]
    for row, expected in zip(ours.history, alone.history, strict=True):
        assert {n: row[n] for n in compared} == pytest.approx(
            {n: expected[n] for n in compared}, rel=1e-3, abs=1e-4
        )


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(
    ("learners", "options", "sizes"),
    [
        (3, {"algorithm.kl_coeff": 0.2}, {"B": 1009, "M": 100, "epochs": 2}),
        # The last minibatch has one row, and the KL stop ends the epochs early.
        (2, {"algorithm.target_kl": 1e-3, "optimizer.lr": 3e-3}, {"B": 101, "M": 50}),
        # Four chunks, and then one, for three learners.
        (3, {"model.use_lstm": True}, {"B": 90, "N": 3, "M": 40, "L": 10, "epochs": 2}),
        (
            2,
            {"model.use_lstm": True, "callbacks": [f"{__name__}:Penalty"]},
            {"B": 101, "M": 21, "L": 7, "epochs": 1},
        ),
        (2, {"algorithm.name": "a2c", "env.id": "tests.teams:Unlike"}, {"B": 1, "N": 1}),
    ],
    ids=["uneven", "kl stop", "lstm", "lstm with a loss", "a2c for a team"],
)
def test_they_make_the_single_learners_run(learners, options, sizes):
    options = keys(NORMALIZED | options | {"stop.iterations": 1 + (sizes["B"] > 1)}, **sizes)
    options["strict"] = "model.use_lstm" not in options  # so the steps may not fall back
    alone, together = (rlkit.train(None, options | {"num_learners": k}) for k in (1, learners))
    assert together.plan["paths"]["learner"] == "native"
    assert_same_run(together, alone)
    if "algorithm.target_kl" in options:
        assert together.metrics["batch/updates"] < 30
    assert psutil.Process().children() == []


@pytest.mark.slow
def test_a_death_ends_the_run_at_once_and_it_resumes_with_another_count():
    with start_cli(*UNTRACKED, "num_learners=2", "hydra.run.dir=run") as process:
        wait_until(lambda: Path("run/result.jsonl").exists() and read_results("run"))
        (follower,) = psutil.Process(process.pid).children()
        follower.kill()
        killed = time.monotonic()
        _, errors = process.communicate(timeout=60)
    assert time.monotonic() - killed < 30
    assert process.returncode == 1
    assert "Another learner has died" in errors
    assert "Traceback" not in errors
    done = len(read_results("run"))
    resumed = rlkit.train(None, {"resume": "run", "num_learners": 1, "stop.iterations": done + 1})
    assert [row["iteration"] for row in resumed.history] == list(range(1, done + 2))
    # The update that was under way has been taken back.
    assert torch.load(resumed.checkpoint)["policies"]["default"]["optimizer"]["steps"] == 160 * (
        done + 1
    )


@pytest.mark.slow
def test_under_torchrun_on_two_nodes_and_a_signal_to_all():
    options = [*UNTRACKED, "algorithm.train_batch_size=200", "algorithm.num_sgd_iter=1"]
    rlkit.train(None, [*options, "stop.iterations=1"], run_dir="run")
    meeting = "--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"
    command = "-m", "rlkit", "resume=run", "num_learners=2", "stop.iterations=null"
    nodes = [
        psutil.Popen(
            [
                sys.executable,
                "-m",
                "torch.distributed.run",
                *meeting,
                f"--node-rank={rank}",
                *command,
            ],
            env={"PYTHONPATH": str(ROOT), "GLOO_SOCKET_IFNAME": "lo"},
            stdout=subprocess.PIPE,
            text=True,
        )
        for rank in range(2)
    ]
    try:
        wait_until(lambda: len(read_results("run")) >= 3 or nodes[0].poll() is not None)
    finally:
        for node in nodes:
            node.send_signal(signal.SIGTERM)
    first, second = (node.communicate(timeout=60)[0] for node in nodes)
    assert "in 2 learners that share each minibatch" in first
    assert second == ""
    rows = read_results("run")
    assert {row["batch/realized"] for row in rows} == {200}
    assert Path(f"run/checkpoints/iteration_{len(rows):06d}.pt").exists()


@pytest.mark.slow
def test_refusals(monkeypatch):
    with pytest.raises(rlkit.ConfigError, match=r"num_learners=2 does not work with .*dqn"):
        make_job(None, {"num_learners": 2, "algorithm.name": "dqn"})
    monkeypatch.setattr(machine, "_gpu_count", lambda: 2)
    monkeypatch.setattr(machine, "_gpu_memory", lambda *_: 10**10)
    with pytest.raises(rlkit.ConfigError, match=r"num_learners=3 needs 3 GPUs .* torch sees 2"):
        make_job(None, {"num_learners": 3, "device": "cuda"})
    launch = {"RANK": "0", "WORLD_SIZE": "4", "LOCAL_RANK": "0", "LOCAL_WORLD_SIZE": "2"}
    for name, value in (launch | {"TORCHELASTIC_RUN_ID": "x"}).items():
        monkeypatch.setenv(name, value)
    assert make_job(None, {"num_learners": 4, "device": "cuda"}).plan.paths.learners == 4
    with pytest.raises(rlkit.ConfigError, match="torchrun started 4"):
        make_job(None, {"num_learners": 2})


@pytest.mark.slow
@pytest.mark.gpu
def test_on_every_gpu_or_a_refusal_of_one_more():
    count, options = torch.cuda.device_count(), keys(NORMALIZED | {"device": "cuda"}, B=1009, M=100)
    with pytest.raises(rlkit.ConfigError, match=f"torch sees {count}"):
        rlkit.train(None, options | {"num_learners": count + 1})
    if count > 1:
        assert_same_run(*(rlkit.train(None, options | {"num_learners": k}) for k in (count, 1)))


@pytest.mark.slow
@pytest.mark.gpu
def test_nccl_and_gloo_side_by_side_in_a_group_of_one():
    with messages(torch.distributed.HashStore(), 0, 1):
        group, ones = tensor_group("cuda"), torch.ones(3, device="cuda")
        assert group.max(group.sum(ones)).tolist() == group.broadcast([1, 1, 1])

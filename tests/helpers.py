import json
import os
import socket
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import psutil
import torch

import rlkit
from rlkit.config.parse import parse_config
from rlkit.envs.info import SOLE_POLICY
from rlkit.job import prepare_job
from rlkit.learning.run import NoControls
from rlkit.models.factory import build_network
from rlkit.planning.budget import Progress
from rlkit.plugins.commands import Invocation
from rlkit.sampling.sampler import Sample
from rlkit.training.loop import TrainingLoop
from tests import forkserver

ROOT = Path(__file__).parents[1]
EVERY_CORE = {"OMP_NUM_THREADS": None}
"""The environment for a command that may use threads as it does for a user."""
SHORT_NAMES = {
    "B": "algorithm.train_batch_size",
    "M": "algorithm.sgd_minibatch_size",
    "N": "sampler.num_envs_per_worker",
    "F": "sampler.rollout_fragment_length",
    "L": "model.max_seq_len",
    "epochs": "algorithm.num_sgd_iter",
    "mode": "batch_mode.name",
    "workers": "sampler.num_workers",
}


def keys(settings=None, **short):
    """Keys for a quiet, untracked CPU run on raw rewards and plain defaults. See SHORT_NAMES."""
    spelt = {SHORT_NAMES.get(name, name): value for name, value in short.items()}
    plain = {
        "device": "cpu",
        "quiet": True,
        "tracking.enabled": False,
        "env.normalize_reward": False,
        "env.compile": False,  # which would add a second to each test
        "auto_defaults": False,
    }
    return plain | spelt | (settings or {})


def invocation(values, directory="outputs"):
    return Invocation(parse_config(values), list(values), Path(directory))


def make_job(env=None, settings=None, **short):
    return prepare_job(parse_config(keys(settings, **short) | ({"env.id": env} if env else {})))


def trainer_for(env, values, run_dir="run"):
    return rlkit.Trainer(env, values, run_dir=run_dir)


def short_run(env, values, run_dir="run"):
    return rlkit.train(env, values, run_dir=run_dir)


@contextmanager
def loop_of(job):
    with closing(TrainingLoop(job, NoControls(), Progress())) as loop, loop.threads.applied():
        yield loop


def loop_for(env=None, settings=None, **short):
    return loop_of(make_job(env, settings, **short))


def on_backend(job, **changes):
    """The job, with other paths than the plan chose."""
    plans = {
        name: replace(plan, paths=replace(plan.paths, **changes))
        for name, plan in job.plan.policies.items()
    }
    policies = {name: replace(each, plan=plans[name]) for name, each in job.policies.items()}
    return replace(job, policies=policies, plan=replace(job.plan, policies=plans))


def learner_of(loop):
    (learner,) = loop.learners.values()
    return learner


def model_of(loop):
    return learner_of(loop).model


def fresh_model(job):
    return build_network(job.trained_policies[0], "cpu")


def collect(loop):
    (batch,) = loop.collect().batches.values()
    return batch


def learn(loop, batch):
    loop.learn(Sample({SOLE_POLICY: batch}, batch.size))
    return loop.end_iteration()


def iterate(loop):
    while not loop.iteration_is_over():
        loop.learn(loop.collect())
    return loop.end_iteration()


def update_on(learner, draw):
    """One update on this draw, by the engine that the learner's plan chose."""
    step, mask = learner.updater.step, torch.ones_like(draw.reward, dtype=torch.bool)
    learner.recorder(partial(step, draw, mask, *learner.updater.next_phases(1)))()
    assert not learner.recorder.has_fallen_back


def weights(model):
    return {name: tensor.detach().cpu().clone() for name, tensor in model.state_dict().items()}


class Command(subprocess.Popen):
    """A process that a failing test does not wait for."""

    def __exit__(self, kind, *rest):
        if kind is not None:
            self.kill()
        super().__exit__(kind, *rest)


def start_python(*arguments, env=None, **options):
    return Command(
        [sys.executable, *map(str, arguments)],
        env=_environment(env or {}),
        text=True,
        **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options},
    )


def _environment(changes):
    """A variable that is set to None is left out."""
    path = os.pathsep.join(filter(None, [str(ROOT), changes.get("PYTHONPATH")]))
    changed = os.environ | changes | {"PYTHONPATH": path}
    return {name: value for name, value in changed.items() if value is not None}


def python(*arguments, env=None, expect=0):
    """Run `-m MODULE ...` or `-c CODE` in a process of its own.

    It is forked with the large libraries imported. With `env`, it starts and ends as a user's does.
    """
    if env is None and forkserver.IS_AVAILABLE:
        done = forkserver.run(list(map(str, arguments)), _environment({}), timeout=300)
    else:
        with start_python(*arguments, env=env) as process:
            output = process.communicate(timeout=300)
        done = subprocess.CompletedProcess(arguments, process.returncode, *output)
    assert done.returncode == expect, done.stdout + done.stderr
    return done


start_cli, cli = partial(start_python, "-m", "rlkit"), partial(python, "-m", "rlkit")


def saved_policy(checkpoint):
    return torch.load(checkpoint, weights_only=True)["policies"]["default"]


def read_results(run_dir):
    *lines, _ = Path(run_dir, "result.jsonl").read_text().split("\n")
    return list(map(json.loads, lines))


def untimed(rows):
    return [{name: x for name, x in row.items() if not name.startswith("time/")} for row in rows]


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return result


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def assert_has_every_metric(client, run, rows):
    assert set(run.data.metrics) == {name for row in rows for name in row}
    for name in run.data.metrics:
        history = client.get_metric_history(run.info.run_id, name)
        expected = [(row["timesteps_total"], row[name]) for row in rows if name in row]
        assert sorted((point.step, point.value) for point in history) == expected

"""Slow and external simulators: `python -m benchmarks.simulators [busy|clients|served ...]`."""

import argparse
import os
import secrets
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory, mkdtemp

import numpy as np

import rlkit
from benchmarks.commands import ROOT, results, seconds_for, spread, start

ROUNDS, WORKERS, CLIENTS = 3, 8, 16
UNTRACKED = "tracking.enabled=false"


def busy(home: str) -> Iterator[str]:
    """Measure the share of the time that copies spend in `step` or `reset`, learning included."""

    def share(keys: list[str], seed: int) -> float:
        split = f"sampler.num_workers={WORKERS}", "sampler.num_envs_per_worker=1"
        overrides = [*split, *keys, f"seed={seed}", UNTRACKED, "quiet=true", "device=cpu"]
        env, run_dir = "benchmarks.uneven_env:Uneven", mkdtemp(dir=home)
        with rlkit.Trainer(env, overrides, run_dir=run_dir) as trainer:
            trainer.step()
            started = time.monotonic()
            for _ in range(3):
                trainer.step()
            ended = time.monotonic()
            spans = np.concatenate(trainer.call("get_wrapper_attr", "busy_spans"))
        return float(np.diff(spans.clip(started, ended)).sum()) / (WORKERS * (ended - started))

    for keys in ([], ["batch_mode=first_ready"], ["batch_mode=first_ready", "algorithm=appo"]):
        shares = [share(keys, seed) for seed in range(ROUNDS)]
        yield f"busy share with {' '.join(keys) or 'the defaults'}: {spread(shares)}"


def clients(home: str) -> Iterator[str]:
    """Train CartPole to 475 from Node clients, which share the machine with the trainer."""
    rates, steps = [], []
    for seed in range(ROUNDS):
        port, run_dir = _free_port(), mkdtemp(dir=home)
        program = "node", ROOT / "rlkit/server/cartpole.mjs", f"http://127.0.0.1:{port}"
        keys = f"env.kwargs.port={port}", f"seed={seed}", f"hydra.run.dir={run_dir}", UNTRACKED
        with _stopped(subprocess.Popen([*program, str(CLIENTS)], stdout=subprocess.DEVNULL)):
            seconds_for(home, "+experiment=external_cartpole", *keys)
        rows = results(Path(run_dir))
        rates.append(median(row["time/steps_per_s"] for row in rows[1:]))
        steps.append((rows[-1]["timesteps_total"], round(rows[-1]["episode/return_mean"])))
    yield f"{CLIENTS} Node clients: {spread(rates)} steps/s; final (steps, return): {steps}"


def served(home: str) -> Iterator[str]:
    """Time whole requests of one Python client over HTTP."""
    seconds_for(home, "stop.iterations=1", "hydra.run.dir=run", UNTRACKED)
    port, observation, medians, tails = _free_port(), [0.0] * 4, [], []
    server = start(home, "command=serve", "checkpoint=run", f"port={port}")
    with _stopped(server), rlkit.Client(f"http://127.0.0.1:{port}") as client:
        client.start(observation)
        for _ in range(ROUNDS):
            ends = []
            for _ in range(2000):
                client.step(observation, 1.0)
                ends.append(1000 * time.perf_counter())
            medians.append(np.median(np.diff(ends)))
            tails.append(np.quantile(np.diff(ends), 0.99))
    yield f"a served answer: median {spread(medians)} ms, 99th percentile {spread(tails)} ms"


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def _stopped(process: subprocess.Popen[bytes]) -> Iterator[None]:
    with process:
        try:
            yield
        finally:
            process.kill()


def main() -> None:
    measures = {measure.__name__: measure for measure in (busy, clients, served)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(measures)}")
    os.environ["RLKIT_TOKEN"] = secrets.token_urlsafe()
    for name in parser.parse_args().names or measures:
        with TemporaryDirectory() as home:
            for line in measures[name](home):
                print(line, flush=True)


if __name__ == "__main__":
    main()

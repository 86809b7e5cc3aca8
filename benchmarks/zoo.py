"""The RL Zoo's settings, imported: `python -m benchmarks.zoo [entries] [train]`."""

import argparse
import subprocess
import sys
from collections import Counter
from contextlib import closing, redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import yaml

import rlkit
from benchmarks.learning import SILENT
from rlkit.cli.imports import import_sb3
from rlkit.config.compose import compose_config
from rlkit.config.parse import parse_config
from rlkit.job import prepare_job
from rlkit.plugins.commands import Invocation

ZOO = "rl-zoo3==2.9.2"
FILES = "ppo", "ppo_lstm", "a2c", "dqn", "sac", "tqc", "td3", "ddpg", "her"
TRAINED = [("ppo", "Acrobot-v1"), ("a2c", "CartPole-v1"), ("dqn", "Acrobot-v1")]
TRAINED += [("sac", "Pendulum-v1")]


def imported(file: Path, env: str, directory: Path) -> Path:
    """The directory of configs, with the experiment `zoo`."""
    conf = directory / f"{file.stem}-{env.replace('/', '-')}"
    with redirect_stdout(StringIO()), redirect_stderr(StringIO()):
        places = {"file": file, "entry": env, "out": conf / "experiment/zoo.yaml"}
        config = parse_config(places | {"import_strict": False})
        import_sb3(Invocation(config, keys=list(places), directory=conf))
    return conf


def outcome(file: Path, entry: str, directory: Path) -> str:
    any_env = "CliffWalking-v1" if file.stem == "dqn" else "Pusher-v5"
    env = {"default": any_env, "atari": "PongNoFrameskip-v4"}.get(entry, entry)
    stage = "refused"
    try:
        conf = imported(file, env, directory)
        config, stage = compose_config(["+experiment=zoo"], config_dir=conf), "imported"
        with closing(prepare_job(config)) as job:
            for notice in job.plan.notices:
                print(f"{file.stem} {entry}: {notice}", file=sys.stderr)
    except rlkit.ConfigError as error:
        print(f"{file.stem} {entry}, {stage}: {error}", file=sys.stderr)
        return stage
    return "planned"


def count_entries(zoo: Path, directory: Path) -> None:
    print("| file | entries | imported | also planned |\n|---|---|---|---|")
    for file in (zoo / f"{name}.yml" for name in FILES):
        ends = Counter(
            outcome(file, entry, directory) for entry in yaml.safe_load(file.read_text())
        )
        counts = ends.total(), ends.total() - ends["refused"], ends["planned"]
        print(f"| `{file.name}` | {' | '.join(map(str, counts))} |", flush=True)


def train(zoo: Path, directory: Path, seeds: list[int]) -> None:
    print("| entry | steps | median | each seed |\n|---|---|---|---|")
    for name, env in TRAINED:
        conf, scores = imported(zoo / f"{name}.yml", env, directory / "trained"), []
        for seed in seeds:
            overrides = [*SILENT, f"seed={seed}", "evaluation.episodes=100"]
            options = {"experiment": "zoo", "config_dir": conf, "run_dir": conf / str(seed)}
            with rlkit.Trainer(None, overrides, **options) as trainer:  # type: ignore[arg-type]
                steps = trainer.fit().metrics["timesteps_total"]
                scores.append(trainer.evaluate()["evaluation/return_mean"])
        each = ", ".join(f"{score:.4g}" for score in scores)
        print(f"| {name}, {env} | {steps:,} | **{median(scores):.4g}** | {each} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", nargs="*", default=["entries", "train"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options = parser.parse_args()
    with TemporaryDirectory() as scratch:
        install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", ZOO]
        subprocess.run([*install, "--target", scratch], check=True)
        zoo = Path(scratch, "rl_zoo3/hyperparams")
        if "entries" in options.what:
            count_entries(zoo, Path(scratch))
        if "train" in options.what:
            train(zoo, Path(scratch), options.seeds)


if __name__ == "__main__":
    main()

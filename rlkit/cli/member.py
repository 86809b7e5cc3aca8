"""`command=train` in a population: one member's run, through one generation."""

import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise

from rlkit.checkpoints.run_config import run_config
from rlkit.config.saved import repeated
from rlkit.config.schema import Config
from rlkit.sweeps.placement import wait_until_free
from rlkit.tracking.objective import RETURN, has_reached
from rlkit.tracking.population import Population, run_of, snapshot_for
from rlkit.tracking.record import add_tags
from rlkit.tracking.results import Row, score_of
from rlkit.tracking.sweep import SweepMember
from rlkit.training.devices import job_to_train
from rlkit.training.trainer import Trainer


def train_member(config: Config, named: Sequence[str], job: SweepMember) -> float | None:
    """Return the last value of the `objective`, or for one of episodes, this generation's."""
    population = Population.load(job.sweep)
    number = population.alive[job.number % len(population.alive)]
    member, files = population.members[number], run_of(job.sweep, number)
    snapshot = snapshot_for(job.sweep, number)

    def is_through(row: Row, generations: int) -> bool:
        share = generations / population.settings["generations"]
        return round((budget.share_done(row) or 0) - share, 9) >= 0

    wait_until_free(files)
    config = replace(config, seed=(config.seed + number) % 2**32)
    if files.record.exists() and files.config.exists():
        config = repeated(run_config(files.path), config, files.path)
    elif member.parent is not None:
        shutil.rmtree(files.path, ignore_errors=True)  # a fork that was cut off while it was copied
        config = repeated(run_config(snapshot.path), config, snapshot.path)
    with Trainer._for_job(job_to_train(config, named, job), files, job) as trainer:
        budget = trainer._job.plan.budget
        parent = {"pbt.parent": f"member_{member.parent}"} if member.parent is not None else {}
        add_tags(files, {"pbt.member": f"member_{number}"} | parent)
        # As metrics they are inherited with the rows, so a run's curves show its whole schedule.
        for key, value in member.values.items():
            with suppress(ValueError):
                trainer._built.constants[f"pbt/{key.lstrip('+')}"] = float(value)
        rows, now = files.read_results(), population.generation
        trainer._built.needs_a_score = lambda row: is_through(row, now + 1)
        while not (trainer.stop_reason or (rows and is_through(rows[-1], now + 1))):
            rows.append(trainer.step())
        if trainer.stop_reason:
            trainer.fit()
        episodes = trainer._built.loop.sampler.episodes
    # The logged mean may be mostly of earlier generations, and so of a parent's values.
    own = (row for before, row in pairwise([{}, *rows]) if is_through(before, now))
    ended = int(sum(row["batch/episodes"] for row in own))
    score = episodes.metrics(ended).get(config.objective, score_of(rows, config.objective))
    target = config.stop.episode_return_mean
    if config.objective == RETURN and target is not None and score is not None:
        return target if has_reached(rows, target) else min(score, target)
    return score

"""`command=train` in a search: a trial is a run for each of its seeds, scored by their mean."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

from rlkit.config.schema import Config
from rlkit.errors import ConfigError
from rlkit.interrupts import Interrupts
from rlkit.planning.budget import Budget
from rlkit.sweeps.placement import work_left
from rlkit.sweeps.search_settings import RUNGS, Judge, Pruned, SearchSettings
from rlkit.tracking.objective import given_the_target
from rlkit.tracking.record import PRUNED, was_pruned
from rlkit.tracking.results import Row, score_of
from rlkit.tracking.run_dir import RunDir
from rlkit.tracking.sweep import SweepMember
from rlkit.training.devices import job_to_train
from rlkit.training.trainer import Trainer


@dataclass(frozen=True)
class _Seed:
    config: Config
    files: RunDir
    member: SweepMember

    @contextmanager
    def opened(self, named: Sequence[str]) -> Iterator[Trainer | None]:
        """Open the run for training, or give None if it has finished."""
        if (left := work_left(self.member, self.files, self.config)) is None:
            yield None
            return
        job = job_to_train(left, named, self.member)
        with Trainer._for_job(job, self.files, self.member) as trainer:
            yield trainer


def run_trial(
    config: Config, named: Sequence[str], directory: Path, member: SweepMember
) -> float | None:
    settings = SearchSettings.parse(member.command.search or {})
    seeds = [
        _Seed(
            replace(config, seed=seed),
            RunDir(directory / f"seed_{seed}"),
            replace(member, arguments=(*member.arguments, f"seed={seed}")),
        )
        for seed in settings.seeds or ()
    ] or [_Seed(config, RunDir(directory), member)]
    if settings.pruner:
        _train_side_by_side(seeds, named, Judge(member, settings))
    else:
        for seed in seeds:
            with seed.opened(named) as trainer:
                if trainer:
                    trainer.fit()
    score = _score([seed.files.read_results() for seed in seeds], config)
    is_pruned = any(was_pruned(seed.files) for seed in seeds)
    return Pruned(score) if is_pruned and score is not None else score


def _train_side_by_side(seeds: list[_Seed], named: Sequence[str], judge: Judge) -> None:
    """Rung by rung, so that the pruner sees the mean over seeds."""
    config = seeds[0].config
    if (budget := Budget.of(config.stop)).share_done(None) is None:
        raise ConfigError(
            "hydra.sweeper.pruner compares trials at equal shares of their budget. Set "
            "stop.timesteps_total, stop.iterations or stop.seconds."
        )
    with ExitStack() as stack:
        trainers = [stack.enter_context(seed.opened(named)) for seed in seeds]
        histories = [seed.files.read_results() for seed in seeds]
        going = [(t, rows) for t, rows in zip(trainers, histories, strict=True) if t]
        budget = going[0][0]._job.plan.budget if going else budget  # logs have their own default
        is_pruned = any(was_pruned(seed.files) for seed in seeds) or judge.should_prune()
        for rung in range(judge.last_rung + 1, RUNGS):
            if is_pruned:
                break
            for trainer, rows in going:
                while not trainer.stop_reason and _rungs_done(budget, rows) < rung:
                    rows.append(trainer.step())
            if all(trainer.stop_reason for trainer, _ in going):
                break
            if (score := _score(histories, config)) is not None:
                with Interrupts():  # or the sweep's own handler would wait for these very runs
                    judge.report(score, rung)
                    is_pruned = judge.should_prune()
                if not config.quiet:
                    print(f"{rung / RUNGS:.0%} of the budget: {score:.5g}", flush=True)
        for trainer, _ in going:
            if is_pruned:
                trainer.stop(PRUNED)
            trainer.fit()


def _rungs_done(budget: Budget, rows: list[Row]) -> float:
    return round(RUNGS * (budget.share_done(rows[-1] if rows else None) or 0), 9)


def _score(histories: list[list[Row]], config: Config) -> float | None:
    values = [
        given_the_target(score_of(rows, config.objective), rows, config) for rows in histories
    ]
    return None if None in values else fmean(value or 0 for value in values)

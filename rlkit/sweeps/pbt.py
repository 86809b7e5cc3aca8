"""`hydra/sweeper=pbt`: population-based training (arXiv:1711.09846).

A generation is one launch, in which each member trains through one more share of the budget. Then
the worst are replaced by forks of the best, with values near theirs. Every decision is saved before
it is acted on, so a sweep that is killed goes on as it would have.
"""

import shutil
from collections.abc import Mapping
from typing import Any

import numpy as np

from rlkit.checkpoints.run_config import run_config
from rlkit.config.rules import choice, integer, number, spell
from rlkit.config.saved import INCIDENTAL, differences, may_change_on_resume
from rlkit.errors import ConfigError, TrainingError
from rlkit.planning.budget import Budget
from rlkit.sweeps.base import SteeringSweeper
from rlkit.sweeps.mutation import Choices, Interval, mutated, range_of
from rlkit.sweeps.search_settings import checked_settings
from rlkit.tracking.abandoned import send
from rlkit.tracking.objective import steps_taken
from rlkit.tracking.population import Member, Population, run_of, snapshot_for
from rlkit.tracking.record import PRUNED, add_tags
from rlkit.tracking.run_dir import write_yaml

Ranges = Mapping[str, Choices | Interval]

_RULES = {
    "population": integer(2, 10**4),
    "generations": integer(1, 10**4),
    "replaced_share": number(0, 0.5),
    "seed": integer(0, 2**31),
    "direction": choice("auto", "maximize", "minimize"),
}


class PopulationSweeper(SteeringSweeper):
    """A Hydra sweeper that replaces the worst runs by mutated copies of the best."""

    def sweep(self, arguments: list[str]) -> None:
        searched, self._fixed = self._split(arguments)
        ranges = {key: range_of(each) for key, each in searched.items()}
        population = self._open({key: str(x.input_line) for key, x in searched.items()}, ranges)
        while population.generation < population.settings["generations"]:
            self._train(population)
            population.generation += 1
            if population.generation < population.settings["generations"]:
                self._replace_the_worst(population, ranges)
            population.save(self._files)
        shutil.rmtree(snapshot_for(self._files, 0).path.parent, ignore_errors=True)
        self._announce(population)

    def _open(self, space: dict[str, str], ranges: Ranges) -> Population:
        settings = checked_settings(self._given, _RULES)
        rng = np.random.default_rng(settings["seed"])
        size = settings["population"]
        members = [
            Member({key: each.draw(rng) for key, each in ranges.items()}) for _ in range(size)
        ]
        self._check(ranges, members[0])
        if self._files.population.exists():
            return self._continued(settings, space)
        if settings["direction"] == "auto":
            settings["direction"] = self._direction()
        population = Population(settings, space, members, list(range(size)))
        population.save(self._files)
        return population

    def _check(self, ranges: Ranges, example: Member) -> None:
        key = next((key for key in ranges if not may_change_on_resume(key)), None)
        if key is not None:
            raise ConfigError(
                f"{key} cannot change while a run trains, so hydra/sweeper=pbt cannot vary it. "
                "Give it one value, or use hydra/sweeper=optuna."
            )
        config = self._config_for(self._fixed, example.values)
        if config.command != "train" or config.resume:
            raise ConfigError("hydra/sweeper=pbt trains new runs. Leave out command and resume.")
        if Budget.of(config.stop).share_done(None) is None:
            raise ConfigError(
                "hydra/sweeper=pbt divides the budget into generations. Set stop.timesteps_total, "
                "stop.iterations or stop.seconds."
            )

    def _continued(self, settings: dict[str, Any], space: dict[str, str]) -> Population:
        population = Population.load(self._files)
        if settings["direction"] == "auto":
            settings["direction"] = population.settings["direction"]
        then = {f"hydra.sweeper.{k}": x for k, x in population.settings.items()} | population.space
        now = {f"hydra.sweeper.{k}": x for k, x in settings.items()} | space
        changes = {
            k: f"{spell(then.get(k))} -> {spell(now.get(k))}"
            for k in then | now
            if then.get(k) != now.get(k)
        }
        if not changes and (first := run_of(self._files, 0)).config.exists():
            config = self._config_for(self._fixed, population.members[0].values)
            changes = differences(run_config(first.path), config, INCIDENTAL)
        self._refuse("population", changes)
        return population

    def _train(self, population: Population) -> None:
        members = [population.members[each] for each in population.alive]
        first = population.generation * len(members)
        scores = self._launch(self._fixed, [member.values for member in members], first)
        for each, member, score in zip(population.alive, members, scores, strict=True):
            member.scores.append(score)
            member.steps = steps_taken([run_of(self._files, each)])
        if not (ranking := population.ranking()):
            raise TrainingError(
                f"No member gave a value for `objective` in generation {population.generation + 1}"
                ". If it had yet to be logged, start anew with fewer hydra.sweeper.generations. "
                "An estimate that a run does not trust is no value."
            )
        told = (f"{each} at {population.members[each].scores[-1]:.5g}" for each in ranking)
        print(f"Generation {population.generation + 1}: members {', '.join(told)}", flush=True)

    def _replace_the_worst(self, population: Population, ranges: Ranges) -> None:
        rng = np.random.default_rng([population.settings["seed"], population.generation])
        ranking, share = population.ranking(), population.settings["replaced_share"]
        count = max(int(share > 0), int(share * len(population.alive)))
        kept = ranking[: len(population.alive) - count]  # one that failed is always replaced
        for place, old in enumerate(population.alive):
            if old not in kept:
                parent = kept[rng.integers(max(1, min(count, len(kept))))]
                inherited = population.members[parent].values
                values = {key: mutated(inherited[key], each, rng) for key, each in ranges.items()}
                population.alive[place] = new = len(population.members)
                population.members.append(Member(values, population.generation, parent))
                shutil.rmtree((snapshot := snapshot_for(self._files, new)).path, ignore_errors=True)
                snapshot.path.mkdir(parents=True)
                snapshot.copy_run(run_of(self._files, parent), [])
                self._retire(old)

    def _retire(self, number: int) -> None:
        assert self.config is not None
        if (files := run_of(self._files, number)).record.exists():
            add_tags(files, {"stop_reason": PRUNED})
            if files.mlflow_link.exists():
                send(files, self._files, self.config.tracking.uri)

    def _announce(self, population: Population) -> None:
        best = population.ranking()[0]
        ancestors = [population.members[each] for each in population.lineage(best)]
        summary = {
            "member": best,
            "value": (value := ancestors[-1].scores[-1]),
            "run_dir": str(run_of(self._files, best).path),
            "schedule": [{"from_generation": each.born + 1} | each.values for each in ancestors],
        }
        write_yaml(self._files.best_trial, summary)
        print(f"Best member: {best}, at {value:.6g}, in {summary['run_dir']}")

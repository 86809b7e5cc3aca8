"""`hydra/sweeper=pbt`: population-based training (arXiv:1711.09846).

A generation is one launch, in which each member trains through one more share of the budget. Then
the worst are replaced by forks of the best, with values near theirs. Every decision is saved before
it is acted on, so a sweep that is killed goes on as it would have.
"""

import shutil
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import yaml

from rlkit.atomic import write_atomically
from rlkit.checkpoints.run_config import run_config
from rlkit.config.rules import choice, integer, number, spell
from rlkit.config.saved import INCIDENTAL, differences, may_change_on_resume
from rlkit.errors import ConfigError, TrainingError, did_you_mean
from rlkit.planning.budget import Budget
from rlkit.sweeps.base import SteeringSweeper, as_arguments, objective_of
from rlkit.sweeps.mutation import Choices, Interval, mutated, range_of
from rlkit.tracking.abandoned import send
from rlkit.tracking.objective import steps_taken
from rlkit.tracking.population import Member, Population, run_of, snapshot_for
from rlkit.tracking.record import PRUNED, add_tags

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
        name = min(self._given.keys() - _RULES.keys(), default=None, key=str)
        if name is not None:
            hint = did_you_mean(name, _RULES)
            raise ConfigError(
                f"There is no key hydra.sweeper.{name}.{hint} pbt takes: {', '.join(_RULES)}."
            )
        settings = {k: _RULES[k].check(f"hydra.sweeper.{k}", x) for k, x in self._given.items()}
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
        if not ranges:
            raise ConfigError(
                "hydra/sweeper=pbt has nothing to vary. Give a range, as in "
                "'optimizer.lr=tag(log,interval(1e-5,1e-2))', or choices: algorithm.gamma=0.9,0.99."
            )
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
        if changes:
            listed = "; ".join(f"{key}: {change}" for key, change in changes.items())
            raise ConfigError(
                f"The population in {self._files.path} cannot go on with these changes: {listed}. "
                "Undo them, or choose another hydra.sweep.dir."
            )
        return population

    def _train(self, population: Population) -> None:
        assert self.launcher is not None
        members = [population.members[each] for each in population.alive]
        jobs: Sequence[Sequence[str]] = [[*self._fixed, *as_arguments(m.values)] for m in members]
        self.validate_batch_is_legal(jobs)
        results = self.launcher.launch(jobs, population.generation * len(jobs))
        for each, member, result in zip(population.alive, members, results, strict=True):
            member.scores.append(objective_of(result))
            member.steps = steps_taken([run_of(self._files, each)])
        if not (ranking := population.ranking()):
            raise TrainingError(
                f"No member gave a value for `objective` in generation {population.generation + 1}"
                ". If it had yet to be logged, start anew with fewer hydra.sweeper.generations. "
                "An estimate that a run does not trust is no value."
            )
        scores = (f"{each} at {population.members[each].scores[-1]:.5g}" for each in ranking)
        print(f"Generation {population.generation + 1}: members {', '.join(scores)}", flush=True)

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
        write_atomically(self._files.best_trial, yaml.safe_dump(summary, sort_keys=False).encode())
        print(f"Best member: {best}, at {value:.6g}, in {summary['run_dir']}")

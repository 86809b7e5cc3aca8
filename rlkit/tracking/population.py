"""population.json: the runs of a population-based sweep, and which were copied from which."""

from dataclasses import asdict, dataclass, field
from typing import Any, Self

from rlkit.errors import ConfigError
from rlkit.tracking.run_dir import RunDir, read_json, write_json


@dataclass
class Member:
    """A run. Its values never change: other values make a new run, forked from its parent."""

    values: dict[str, str]
    """As on the command line."""
    born: int = 0
    """The generation that it first trains in."""
    parent: int | None = None
    scores: list[float | None] = field(default_factory=list)
    """After each of its generations. None if it failed."""
    steps: float = 0
    """So far. They decide between equal scores, as of members that have reached a target."""


@dataclass
class Population:
    """The members of a population-based sweep, and their ancestry."""

    settings: dict[str, Any]
    space: dict[str, str]
    members: list[Member]
    alive: list[int]
    generation: int = 0
    """The one that is under way, or the number of generations once all are done."""

    @classmethod
    def load(cls, sweep: RunDir) -> Self:
        try:
            saved = read_json(sweep.population)
            return cls(members=[Member(**each) for each in saved.pop("members")], **saved)
        except (TypeError, KeyError):
            raise ConfigError(
                f"{sweep.population} is damaged. Restore it, or start anew."
            ) from None

    def save(self, sweep: RunDir) -> None:
        write_json(sweep.population, asdict(self))

    @property
    def minimises(self) -> bool:
        return bool(self.settings["direction"] == "minimize")

    def ranking(self) -> list[int]:
        """Return the living members that have a score, the best first."""
        sign = 1 if self.minimises else -1
        scores = {number: (self.members[number].scores or [None])[-1] for number in self.alive}
        keys = {number: sign * score for number, score in scores.items() if score is not None}
        return sorted(keys, key=lambda number: (keys[number], self.members[number].steps))

    def lineage(self, number: int) -> list[int]:
        """Return a member's ancestors and itself, the oldest first."""
        parent = self.members[number].parent
        return [*([] if parent is None else self.lineage(parent)), number]


def run_of(sweep: RunDir, number: int) -> RunDir:
    return RunDir(sweep.path / f"member_{number}")


def snapshot_for(sweep: RunDir, number: int) -> RunDir:
    """Return where a new member finds its parent, which trains on meanwhile, as it was."""
    return RunDir(sweep.path / ".parents" / str(number))

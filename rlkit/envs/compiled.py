"""The interface of compilers that turn copies of a Python env into a C function."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from rlkit.envs.native import NativeStep
from rlkit.errors import RlkitError


@dataclass(frozen=True)
class Wanted:
    """What a run needs from each step, beside the observation, the reward and the end."""

    info_keys: tuple[str, ...] = ()
    """The entries of the info that go to the buffers' `reported`."""
    action_masks: bool = False
    """Whether masks come from the env's `action_masks()`."""
    terminal_observations: bool = False
    """Whether an episode that terminates needs its final observation, as a truncated one does."""
    last_infos: bool = False
    """Whether somebody reads the whole of each episode's last info."""
    infos_by_agent: bool = False
    """Whether an info has one for each agent. Their numbers add up, and success is their mean."""
    even_if_slower: bool = False
    """Whether to go on when so many steps need Python that nothing is gained."""
    compares_every_step: bool = False
    """Whether each step that a stand-in is given is compared with the compiled one."""


@dataclass(frozen=True)
class Obstacle:
    """Something that leaves an env, or some of its steps, to Python."""

    what: str
    file: str = ""
    line: int = 0
    fix: str = ""
    """The small change that would remove it, if there is one."""

    def __str__(self) -> str:
        return f"{self.what} ({Path(self.file).name}:{self.line})" if self.file else self.what


class EnvMismatchError(RlkitError):
    """A compiled step differed from Python's, and the copies have given up.

    The env's objects are as Python's step has left them. With `is_in_new_code`, the step took a
    branch that no earlier one had, and the run goes on in Python. Otherwise it ends.
    """

    def __init__(self, obstacle: Obstacle, is_in_new_code: bool = False) -> None:
        super().__init__(str(obstacle))
        self.obstacle, self.is_in_new_code = obstacle, is_in_new_code


class CompiledEnvs(Protocol):
    """Copies of a Python env whose state a C function has taken over."""

    stand_ins: Sequence[Any]
    """For each copy, the env on which to take a step that `step` has left to Python."""
    obstacle: Obstacle | None
    """Why it has given up, if it has."""
    comparisons: int

    @property
    def step(self) -> NativeStep:
        """The same for good. Where it does not return 0, it has left the copy as it was."""

    @property
    def has_given_up(self) -> bool:
        """Whether the envs' own objects are true for good, and every step is left to them."""

    @property
    def steps(self) -> int:
        """How many steps the C function has taken."""

    def left_to_python(self) -> dict[Obstacle, int]:
        """Return the places that have left steps to Python, and how many."""

    def pause(self) -> None:
        """Make the envs' own objects true, so that any code may read or change them."""

    def resume(self) -> None:
        """Take their state back. If it was not paused, look only at what the copies share."""

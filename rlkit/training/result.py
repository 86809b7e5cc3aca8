"""The result of a run."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rlkit.inference.policy import Policy


@dataclass(frozen=True, kw_only=True)
class Result:
    policy: "Policy" = field(repr=False)
    """With several policies, the first that was trained."""
    policies: dict[str, "Policy"] = field(repr=False, default_factory=dict)
    """All of them, by name."""
    history: list[dict[str, float]] = field(repr=False)
    """The rows of result.jsonl, one for each iteration."""
    plan: dict[str, Any] = field(repr=False)
    """The content of plan.json."""
    stop_reason: str
    """The stop key that ended the run, such as `stop.iterations`, or a callback's reason."""
    run_dir: Path
    checkpoint: Path
    mlflow_run_id: str | None

    @property
    def metrics(self) -> dict[str, float]:
        """The last iteration's row."""
        return self.history[-1]

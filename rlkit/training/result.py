"""The result of a run."""

from dataclasses import dataclass, field
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlkit.errors import ConfigError, did_you_mean

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

    from rlkit.inference.policy import Policy


@dataclass(frozen=True, kw_only=True)
class Result:
    """What `train` returns: the metrics, the policy and the run's files."""

    policy: "Policy" = field(repr=False)
    """The trained policy. With several policies, it is the first that was trained."""
    policies: dict[str, "Policy"] = field(repr=False, default_factory=dict)
    """All policies, by name."""
    history: list[dict[str, float]] = field(repr=False)
    """The rows of result.jsonl, one for each iteration."""
    plan: dict[str, Any] = field(repr=False)
    """The content of plan.json."""
    stop_reason: str
    """The stop key that ended the run, such as `stop.iterations`, or a callback's reason."""
    run_dir: Path
    """The run's directory."""
    checkpoint: Path
    """The path of the last checkpoint."""
    mlflow_run_id: str | None
    """The run's id in MLflow, if it was tracked."""

    @property
    def metrics(self) -> dict[str, float]:
        """The metrics of the last iteration."""
        return self.history[-1]

    def to_dataframe(self) -> "DataFrame":
        """Return `history`, indexed by iteration. A metric is NaN in iterations that lack it."""
        from pandas import DataFrame

        return DataFrame(self.history).set_index("iteration")

    def plot(self, *metrics: str, x: str = "timesteps_total") -> "Figure":
        """Return a figure with a panel for each metric, or by default one of the returns."""
        from matplotlib.figure import Figure

        table = self.to_dataframe().reset_index()
        returns = [
            name for name in ("episode/return_mean", "evaluation/return_mean") if name in table
        ]
        panels = [[name] for name in metrics] or [returns or ["episode/return_mean"]]
        for name in (x, *(name for panel in panels for name in panel)):
            if name not in table:
                raise ConfigError(f"The run did not log {name}.{did_you_mean(name, table.columns)}")
        figure = Figure(figsize=(7, 1 + 2.5 * len(panels)), layout="constrained")
        column = figure.subplots(len(panels), sharex=True, squeeze=False)[:, 0]
        for axes, names in zip(column, panels, strict=True):
            for name in names:
                points = table.dropna(subset=name)
                axes.plot(
                    points[x], points[name], marker=("." if len(points) < 50 else ""), label=name
                )
            axes.legend(frameon=False)
        column[-1].set_xlabel(x)
        # Without pyplot, a notebook has not been told how to show a figure.
        figure._repr_png_ = partial(_as_png, figure)  # type: ignore[attr-defined]
        return figure


def _as_png(figure: "Figure") -> bytes:
    figure.savefig(buffer := BytesIO(), format="png")
    return buffer.getvalue()

"""The files that a run leaves."""

import json
from pathlib import Path
from typing import Any

import yaml

from rlkit.errors import ConfigError


class RunDir:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).resolve()
        self.config = self.path / "config.yaml"
        self.plan = self.path / "plan.json"
        self.results = self.path / "result.jsonl"
        self.checkpoints = self.path / "checkpoints"
        self.tracking_log = self.path / "tracking.log"

    def create(self, config: dict[str, Any], plan: dict[str, Any]) -> None:
        if self.results.exists() and self.results.stat().st_size:
            raise ConfigError(
                f"{self.path} already holds a run, which would be overwritten. Choose another "
                "hydra.run.dir, or remove that one."
            )
        if self.config.exists() and not self.plan.exists():
            raise ConfigError(
                f"{self.config} was not written by rlkit, and would be overwritten. Choose "
                "another hydra.run.dir."
            )
        self.path.mkdir(parents=True, exist_ok=True)
        self.plan.write_text(json.dumps(plan, indent=2, default=repr) + "\n", "utf-8")
        self.config.write_text(yaml.safe_dump(config, sort_keys=False, allow_unicode=True), "utf-8")

    def append_result(self, metrics: dict[str, float]) -> None:
        with self.results.open("a", encoding="utf-8") as file:
            file.write(json.dumps(metrics, allow_nan=False) + "\n")

    def read_results(self) -> list[dict[str, float]]:
        return [json.loads(line) for line in self.results.read_text("utf-8").splitlines()]

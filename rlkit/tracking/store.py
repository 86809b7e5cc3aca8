"""The MLflow store that runs are recorded in."""

import os
import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from rlkit.errors import ConfigError
from rlkit.tracking.run_dir import RunDir, read_json

_SQLITE = "sqlite:///"
_DEFAULT = f"{_SQLITE}outputs/mlflow.db"
_HIDDEN = "***"
_PASSWORD = re.compile(r"(?<=://)([^:/@]*):.*@")


def without_password(uri: str) -> str:
    return _PASSWORD.sub(rf"\1:{_HIDDEN}@", uri)


@dataclass(frozen=True)
class Store:
    uri: str

    @classmethod
    def locate(cls, configured: str | None, files: RunDir) -> "Store":
        """Unless told otherwise, a run stays in the store that it started in."""
        ambient, linked = (
            os.environ.get("MLFLOW_TRACKING_URI"),
            read_json(files.mlflow_link).get("uri"),
        )
        if ambient and without_password(ambient) == linked:
            linked = ambient
        uri = configured or linked or ambient or _DEFAULT
        if f":{_HIDDEN}@" in uri:
            raise ConfigError(f"tracking.uri={uri}: passwords are not saved. Give the key again.")
        if uri.startswith(_SQLITE):
            return cls.at(Path(uri.removeprefix(_SQLITE)).expanduser().resolve())
        if uri.startswith("file:") or ("://" not in uri and uri != "databricks"):
            raise ConfigError(
                f"{'tracking.uri' if configured else 'MLFLOW_TRACKING_URI'}={uri}: expected a "
                "server such as http://localhost:5000, or a database such as "
                "sqlite:///runs/mlflow.db. MLflow no longer writes to plain directories."
            )
        return cls(uri)

    @classmethod
    def at(cls, sqlite_file: Path) -> "Store":
        return cls(_SQLITE + sqlite_file.as_posix())

    @property
    def sqlite_file(self) -> Path | None:
        return Path(self.uri.removeprefix(_SQLITE)) if self.uri.startswith(_SQLITE) else None

    def credentials_apart(self) -> tuple[str, dict[str, str]]:
        """The URI, and a server's login as environment variables: MLflow's errors quote URIs."""
        parts = urlsplit(self.uri)
        if not parts.scheme.startswith("http") or parts.password is None:
            return self.uri, {}
        return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl(), {
            "MLFLOW_TRACKING_USERNAME": unquote(parts.username or ""),
            "MLFLOW_TRACKING_PASSWORD": unquote(parts.password),
        }

    @property
    def is_server(self) -> bool:
        return self.uri.startswith(("http", "databricks"))

    def how_to_open(self, files: RunDir) -> str:
        if self.is_server:
            return without_password(self.uri)
        if self.sqlite_file == Path(_DEFAULT.removeprefix(_SQLITE)).resolve():
            return "rlkit command=ui"
        return f"rlkit command=ui {shlex.quote(f'runs={files.path}')}"

"""The MLflow store that runs are recorded in."""

import logging
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from rlkit.config.command_line import command_line
from rlkit.config.secrets import has_hidden_password, without_password
from rlkit.config.signatures import is_signed, sign
from rlkit.errors import ConfigError
from rlkit.messages import log_once
from rlkit.tracking.run_dir import RunDir, read_json

_SQLITE = "sqlite:///"
_DEFAULT = Path("outputs/mlflow.db")


@dataclass(frozen=True)
class Store:
    """An MLflow tracking store, named by its URI."""

    uri: str

    @classmethod
    def locate(cls, configured: str | None, files: RunDir) -> "Store":
        """Unless told otherwise, a run of this user's stays in the store that it started in."""
        ambient, linked = os.environ.get("MLFLOW_TRACKING_URI"), _linked_uri(files)
        if ambient and without_password(ambient) == linked:
            linked = ambient
        elif linked and not configured and has_foreign_store(files):
            log_once(
                logging.INFO,
                f"{files.path} is not known to be yours, so its store {linked} is not "
                "contacted. To allow that, set trust_code=true.",
            )
            linked = None
        uri = configured or linked or ambient or f"{_SQLITE}{_DEFAULT}"
        if has_hidden_password(uri):
            raise ConfigError(f"tracking.uri={uri}: passwords are not saved. Give the key again.")
        if uri.startswith(_SQLITE):
            name, mark, options = uri.removeprefix(_SQLITE).partition("?")
            path = launch_directory() / Path(name).expanduser()
            return cls(cls.at(path.resolve()).uri + mark + options)
        if uri.startswith("file:") or not ("://" in uri or cls(uri).is_server):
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
        name = self.uri.removeprefix(_SQLITE).partition("?")[0]
        return Path(name) if self.uri.startswith(_SQLITE) else None

    def credentials_apart(self) -> tuple[str, dict[str, str]]:
        """Split a server's login from the URI, since MLflow's errors quote URIs."""
        parts = urlsplit(self.uri)
        if not parts.scheme.startswith("http") or parts.password is None:
            return self.uri, {}
        return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl(), {
            "MLFLOW_TRACKING_USERNAME": unquote(parts.username or ""),
            "MLFLOW_TRACKING_PASSWORD": unquote(parts.password),
        }

    @property
    def is_server(self) -> bool:
        return self.uri.startswith(("http", "databricks", "arn:"))

    def how_to_open(self, files: RunDir) -> str:
        if self.is_server:
            return without_password(self.uri)
        if self.sqlite_file == (launch_directory() / _DEFAULT).resolve():
            return command_line(command="ui")
        return command_line(command="ui", runs=files.path)


def has_foreign_store(files: RunDir) -> bool:
    """Return whether mlflow.json names a store that this user did not choose."""
    default = Store.at((launch_directory() / _DEFAULT).resolve()).uri
    own = None, default, without_password(os.environ.get("MLFLOW_TRACKING_URI", ""))
    linked = _linked_uri(files)
    return linked not in own and not is_signed(files.path, f"tracking.uri={linked}")


def trust_store_of(files: RunDir, uri: str | None = None) -> None:
    """Sign the store that is given, or else the one that the run is linked to."""
    if uri := uri or _linked_uri(files):
        sign(files.path, [f"tracking.uri={without_password(uri)}"])


def _linked_uri(files: RunDir) -> str | None:
    return read_json(files.mlflow_link).get("uri")


def launch_directory() -> Path:
    """Return the working directory, or where it was before Hydra moved it into a job's own."""
    module = sys.modules.get("hydra.core.hydra_config")
    if module is not None and module.HydraConfig.initialized():
        runtime = module.HydraConfig.get().runtime
        if Path(runtime.get("output_dir", "")).resolve() == Path.cwd():
            return Path(runtime.cwd)
    return Path.cwd()

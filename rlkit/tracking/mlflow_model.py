"""Logs a run's trained policies as MLflow models. For the helper process only."""

import re
import shutil
from pathlib import Path
from subprocess import DEVNULL, PIPE
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any

import mlflow
import numpy as np
from mlflow.models import Model, ModelSignature, infer_signature

from rlkit.processes import start_python
from rlkit.tracking.record import MODEL_PROBLEMS
from rlkit.tracking.run_dir import read_json
from rlkit.tracking.store import Store

_NOT_IN_A_NAME = re.compile(r"[^\w -]")


def log_policies(store: Store, run_id: str, checkpoint: Path) -> dict[str, str]:
    """Return the tags that say where the models are, and what they lack."""
    mlflow.set_tracking_uri(store.uri)
    with TemporaryDirectory() as directory:
        bundle = _bundle(checkpoint, Path(directory))
        tags = {MODEL_PROBLEMS: " ".join(bundle["problems"])}
        with mlflow.start_run(run_id):
            for name, policy in bundle["policies"].items():
                own = _NOT_IN_A_NAME.sub("_", name) if len(bundle["policies"]) > 1 else ""
                logged = Model.log(
                    None,
                    SimpleNamespace(save_model=_save_model),
                    name=f"policy_{own}" if own else "policy",
                    flavor_name=mlflow.pyfunc.__name__,
                    # It would import the run's code here, whether or not that is trusted.
                    validate_serving_input=False,
                    policy=policy,
                    requirements=bundle["requirements"],
                    bundle=Path(directory),
                )
                tags[f"policy_uri.{own}" if own else "policy_uri"] = str(logged.model_uri)
    return tags


def _bundle(checkpoint: Path, directory: Path) -> dict[str, Any]:
    arguments = "-m", "rlkit.serving.bundle", checkpoint, directory
    with start_python(*arguments, is_detached=True, stdin=DEVNULL, stderr=PIPE) as process:
        last_line = process.communicate()[1].decode(errors="replace").strip().rpartition("\n")[2]
    if process.returncode:
        raise RuntimeError(f"The policy could not be packed: {last_line}")
    return read_json(directory / "bundle.json")


def _save_model(
    path: str,
    mlflow_model: Model,
    policy: dict[str, Any],
    requirements: list[str],
    bundle: Path,
    validate_serving_input: bool,
) -> None:
    example, output = (
        np.array(policy[side], dtype) if (dtype := policy[f"{side}_dtype"]) else policy[side]
        for side in ("input", "output")
    )
    mlflow_model.signature = _signature(example, output)
    mlflow.pyfunc.save_model(
        path,
        mlflow_model=mlflow_model,
        loader_module="rlkit.serving",
        data_path=policy["path"],
        code_paths=[str(each) for each in bundle.glob("code/*")] or None,
        pip_requirements=requirements,
        input_example=example,
    )
    if (bundle / "wheels").exists():
        shutil.copytree(bundle / "wheels", Path(path, "wheels"))


def _signature(example: Any, output: Any) -> ModelSignature:
    """Return one that the policy checks by itself, as a model with type hints does.

    MLflow's own check refuses whole numbers for a double and doubles for an array of floats, and
    would hand over a table's columns by their position. See also `rlkit.serving.payloads`.
    """
    written = {"signature": infer_signature(example, output).to_dict()}
    return Model.from_dict(written | {"is_signature_from_type_hint": True}).signature

"""Lets MLflow's server take each of its standard payloads for a policy that has a signature.

A policy checks its input itself. MLflow allows that only to models with type hints, for which its
server takes no JSON but `inputs`, and it has no setting that parts the two. So the function that
answers a request is wrapped. Other models in the process are not affected.
"""

import json
from functools import cache
from types import SimpleNamespace
from typing import Any

from mlflow.exceptions import MlflowException
from mlflow.models import Model
from mlflow.protos.databricks_pb2 import BAD_REQUEST
from mlflow.pyfunc import scoring_server


class BadInputError(MlflowException, ValueError):
    """MLflow's server passes on the messages of its own errors alone."""

    def __init__(self, message: str) -> None:
        super().__init__(message, BAD_REQUEST)


@cache
def accept_standard_payloads() -> None:
    answer = scoring_server.invocations

    def invocations(data: Any, content_type: str, model: Any, input_schema: Any) -> Any:
        if not _is_a_policy(model.metadata):
            return answer(data, content_type, model, input_schema)
        if not content_type.strip().startswith(scoring_server.CONTENT_TYPE_JSON):
            # By a tensor's schema, a CSV file's unused columns would have to be numbers too.
            is_a_tensor = input_schema and input_schema.is_tensor_spec()
            return answer(data, content_type, model, None if is_a_tensor else input_schema)
        body = _as_an_object(data)
        if (formats := body.keys() & scoring_server.SUPPORTED_FORMATS) == {"instances"}:
            data = json.dumps({"inputs": body["instances"], "params": body.get("params")})
        elif formats != {"inputs"}:  # a table, which is parsed as for a model with no signature
            model = SimpleNamespace(metadata=Model(), predict=model.predict)
        return answer(data, content_type, model, None)

    scoring_server.invocations = invocations


def _is_a_policy(metadata: Any) -> bool:
    flavor = getattr(metadata, "flavors", {}).get("python_function", {})
    return bool(flavor.get("loader_module") == __package__ and metadata.signature)


def _as_an_object(data: Any) -> dict[str, Any]:
    """Return an empty one for anything else, of which MLflow then says what is wrong."""
    try:
        body = data if isinstance(data, dict) else json.loads(data)
    except ValueError:
        return {}
    return body if isinstance(body, dict) else {}

"""The checkpoint format: a dict of tensors and plain data, saved by torch.

A run with several agents keeps each policy's entries under `policies`, and any other run has its
one policy's at the top. Format 1 is the same, less `policy_kind` and `state_size`.
"""

import io
import zipfile
from collections.abc import Collection
from pathlib import Path
from typing import Any

import torch

from rlkit.atomic import write_atomically
from rlkit.checkpoints.spaces import describe_env
from rlkit.envs.info import SOLE_POLICY, EnvInfo
from rlkit.errors import ConfigError
from rlkit.planning.algorithm import PolicyKind
from rlkit.version import __version__

FORMAT = 2


class DamagedCheckpointError(ConfigError):
    pass


def with_header(
    state: dict[str, Any], config: dict[str, Any], env: EnvInfo, kind: PolicyKind
) -> dict[str, Any]:
    """A trainer's state, and what makes it stand on its own."""
    policies = policies_of(state)
    for spec in env.policies:
        policies[spec.name] |= {"agents": list(map(str, spec.agents)), "frozen": spec.frozen}
        policies[spec.name]["env"] = describe_env(spec.env)
    about = {"format": FORMAT, "rlkit_version": __version__, "config": config, "policy_kind": kind}
    return about | state


def join_policies(policies: dict[str, dict[str, Any]], is_team: bool) -> dict[str, Any]:
    return {"policies": policies} if is_team else policies[SOLE_POLICY]


def policies_of(
    content: dict[str, Any], expected: Collection[str] | None = None
) -> dict[str, dict[str, Any]]:
    policies = content.get("policies", {SOLE_POLICY: content})
    if expected is not None and set(expected) != set(policies):
        raise ConfigError(
            f"The checkpoint has the policies {', '.join(policies)}, and this run has "
            f"{', '.join(expected)}. Undo the change to the env's agents, or start a new run."
        )
    return policies


def choose_policy(content: dict[str, Any], wanted: str | None, key: str) -> str:
    """The policy with this name or this agent. With no name, the only one that was trained."""
    policies = policies_of(content)
    if wanted in policies:
        return wanted
    matching = [
        name
        for name, policy in policies.items()
        if (not policy.get("frozen") if wanted is None else wanted in policy.get("agents", ()))
    ]
    if len(matching) != 1:
        problem = "several policies" if wanted is None else f"no policy or agent called {wanted}"
        raise ConfigError(
            f"{key}: the checkpoint has {problem}. Name one of {', '.join(policies)}."
        )
    return matching[0]


def write_checkpoint(path: Path, content: dict[str, Any]) -> None:
    buffer = io.BytesIO()  # torch reports a full disk as an obscure RuntimeError
    torch.save(content, buffer)
    write_atomically(path, buffer.getbuffer())


def read_checkpoint(path: Path) -> dict[str, Any]:
    try:
        with zipfile.ZipFile(path) as archive:  # torch itself does not look at the checksums
            if archive.testzip() is not None:
                raise zipfile.BadZipFile("a checksum is wrong")
        content = torch.load(path, map_location="cpu", weights_only=True)
        written_as = int(content["format"])
    except Exception as error:  # what damage raises depends on where it is
        raise DamagedCheckpointError(
            f"{path} is damaged, or is not an rlkit checkpoint ({type(error).__name__})."
        ) from None
    if written_as > FORMAT:
        raise ConfigError(
            f"{path} has format {written_as}, and rlkit {__version__} reads up to {FORMAT}. "
            "Upgrade rlkit."
        )
    return content

"""The checkpoint format: a dict of tensors and plain data, saved by torch.

Each policy's entries are under `policies`, however many there are. The large columns of a replay
buffer are in blocks beside the file.
"""

import io
import zipfile
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import torch

from rlkit.atomic import write_atomically
from rlkit.checkpoints.blocks import names_in, with_blocks_stored
from rlkit.checkpoints.spaces import describe_env
from rlkit.envs.info import PolicySpec
from rlkit.envs.multi_agent.policies import matches
from rlkit.errors import ConfigError
from rlkit.interrupts import is_from_a_signal
from rlkit.migrations import migrated_checkpoint
from rlkit.tracking.run_dir import REPLAY_BLOCKS
from rlkit.version import __version__

FORMAT = 4


class DamagedCheckpointError(ConfigError):
    """A file is not a readable checkpoint."""


def with_header(state: dict[str, Any], config: dict[str, Any]) -> dict[str, Any]:
    """Add the format, the config and what else a training loop's state needs to be a checkpoint."""
    return {"format": FORMAT, "rlkit_version": __version__, "config": config} | state


def describe_policy(spec: PolicySpec, kind: str) -> dict[str, Any]:
    agents, env = list(map(str, spec.agents)), describe_env(spec.env)
    return {"agents": agents, "frozen": spec.frozen, "env": env, "policy_kind": kind}


def require_policies(content: dict[str, Any], expected: Collection[str]) -> None:
    if set(expected) != set(content["policies"]):
        raise ConfigError(
            f"The checkpoint has the policies {', '.join(content['policies'])}, and this run has "
            f"{', '.join(expected)}. Undo the change to the env's agents, or start a new run."
        )


def choose_policy(content: dict[str, Any], wanted: str | None, key: str) -> str:
    """Return the policy with this name or this agent.

    With no name, the only one that was trained.
    """
    policies = content["policies"]
    if wanted is not None and wanted in policies:
        return wanted
    matching = [
        name
        for name, policy in policies.items()
        if (not policy["frozen"] if wanted is None else wanted in policy["agents"])
    ]
    if len(matching) != 1:
        problem = "several policies" if wanted is None else f"no policy or agent called {wanted}"
        raise ConfigError(
            f"{key}: the checkpoint has {problem}. Name one of {', '.join(policies)}."
        )
    return matching[0]


def counterpart(content: dict[str, Any], name: str, agents: Sequence[Any], key: str) -> str:
    """Return the saved policy of this name, or the first agent's, or the only trained one."""
    policies = content["policies"]
    if name in policies:
        return name
    patterns = [str(agent) for agent in agents[:1]]
    for saved, policy in policies.items():
        if any(matches(agent, pattern) for agent in policy["agents"] for pattern in patterns):
            return saved
    is_alone = sum(not policy["frozen"] for policy in policies.values()) == 1
    return choose_policy(content, None if is_alone else next(iter(patterns), None), key)


def write_checkpoint(path: Path, content: dict[str, Any]) -> set[str]:
    """Return the names of the blocks that it needs."""
    content = with_blocks_stored(content, path.with_name(REPLAY_BLOCKS))
    buffer = io.BytesIO()  # torch reports a full disk as an obscure RuntimeError
    torch.save(content, buffer)
    write_atomically(path, buffer.getbuffer())
    return set(names_in(content))


def read_checkpoint(path: Path) -> dict[str, Any]:
    try:
        with zipfile.ZipFile(path) as archive:  # torch itself does not look at the checksums
            if archive.testzip() is not None:
                raise zipfile.BadZipFile("a checksum is wrong")
        content = torch.load(path, map_location="cpu", weights_only=True)
        written_as = int(content["format"])
    except (PermissionError, MemoryError) as error:  # the file may be sound
        raise ConfigError(
            f"Cannot read {path}: {error!r}. Put that right, and try again."
        ) from None
    except Exception as error:  # what damage raises depends on where it is
        if is_from_a_signal(error):
            raise
        raise DamagedCheckpointError(
            f"{path} is damaged, or is not an rlkit checkpoint ({type(error).__name__})."
        ) from None
    if written_as > FORMAT:
        raise ConfigError(
            f"{path} has format {written_as}, and rlkit {__version__} reads up to {FORMAT}. "
            "Upgrade rlkit."
        )
    return migrated_checkpoint(content)

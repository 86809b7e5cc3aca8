"""Commands that rlkit prints for the user to paste."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path


def command_line(*arguments: str, **keys: object) -> str:
    """rlkit with these keys, quoted for Hydra and then for the shell."""
    script = shutil.which("rlkit")
    is_ours = script is not None and Path(script).parent == Path(sys.executable).parent
    words = ["rlkit"] if is_ours else [sys.executable, "-m", "rlkit"]
    words += [*arguments, *(override(key, value) for key, value in keys.items())]
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def override(key: str, value: object) -> str:
    return f"{key}={_for_hydra(str(value))}"


def _for_hydra(text: str) -> str:
    if re.fullmatch(r"[\w/.-]+", text, re.ASCII):
        return text
    quote = "'" if os.name == "nt" else '"'  # the kind that the shell's quoting leaves alone
    return quote + re.sub(rf"(\\*)({quote}|\$\{{)", r"\1\1\\\2", text) + quote

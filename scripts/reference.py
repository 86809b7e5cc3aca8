"""Writes the generated parts of the manual. Run it as `python -m scripts.reference`."""

import ast
import inspect
import re
import textwrap
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

import rlkit
from rlkit.config.idle import Idle
from rlkit.config.keys import DEFAULTS, KEYS, flatten, value_of
from rlkit.config.rules import spell
from rlkit.config.schema import AUTO_KEYS
from rlkit.plugins.registry import Registry

ROOT = Path(__file__).parents[1]
MARKER = "<!-- The rest of this page is written by `python -m scripts.reference`. -->\n"

API = {
    "Training": "train Trainer Result load_runs",
    "Trained policies": "load_policy Policy LogWriter Client",
    "Models": "ModelSpec CollectionShape Model Memory Distribution View",
    "Heads": "Heads HeadsSpec EpsilonGreedy Squashed Noisy",
    "Callbacks": "Run Batch Trajectory Episode DrawnSteps ValueHead",
    "Algorithms": "AlgorithmSpec Key Minibatch Draw Network Target",
    "Other kinds of spaces": "SpaceAdapter",
    "Commands": "Command Invocation",
    "Envs that answer at their own pace": "AsyncEnv Started Stepped Abandoned",
    "Envs in native code": "NativeEnv EnvBuffers NativeStep",
    "Compilers of envs": "CompiledEnvs Wanted Obstacle EnvMismatchError",
    "Errors": "RlkitError ConfigError TrainingError",
}
_WITH_INTERNAL_METHODS = "AlgorithmSpec", "Batch", "View"
_MADE_BY_USERS = "Trainer", "Client"


def pages() -> dict[Path, str]:
    """Return the text that each page should have."""
    tails = {"configuration": [*_presets(), *_algorithm_keys(), *_keys()], "api": list(_api())}
    paths = {ROOT / f"docs/{name}.md": "\n".join(lines) for name, lines in tails.items()}
    return {
        path: f"{path.read_text('utf-8').partition(MARKER)[0]}{MARKER}\n{tail.rstrip()}\n"
        for path, tail in paths.items()
    }


def _presets() -> Iterator[str]:
    yield "## Presets\n\n| preset | sets |\n|---|---|"
    for path in sorted(ROOT.glob("conf/*/*.yaml")):
        if (group := path.parent.name) == "experiment":
            continue
        tree: Any = OmegaConf.to_container(OmegaConf.load(path))
        values = flatten(tree if "@package _global_" in path.read_text("utf-8") else {group: tree})
        settings = " ".join(f"`{key}={spell(value)}`" for key, value in values.items())
        yield f"| `{group}={path.stem}` | {settings} |"
    names = sorted(f"`{path.stem}`" for path in ROOT.glob("conf/experiment/*.yaml"))
    yield "\n" + textwrap.fill(f"The shipped experiments are {', '.join(names)}.", 100) + "\n"


def _algorithm_keys() -> Iterator[str]:
    yield "## Keys of each algorithm\n"
    yield "| `algorithm.name` | reads these [`algorithm` keys](#algorithm) | and its own |"
    yield "|---|---|---|"
    registry = Registry()
    shared = [key.removeprefix("algorithm.") for key in KEYS if key.startswith("algorithm.")]
    shared = [key for key in shared if key not in ("name", "custom_config")]
    for name, entries in sorted(registry.entries["algorithms"].items()):
        if entries[0].plugin != "rlkit":
            continue
        found = registry.load("algorithms", name, "algorithm.name")
        spec = found.spec.with_heads(registry.heads(found.spec.policy))
        read = ", ".join(f"`{key}`" for key in shared if spec.reads(key))
        own = [f"`{key.name}={key.default}`" for key in spec.keys if isinstance(key, rlkit.Key)]
        yield f"| `{name}` | {read} | {', '.join(own)} |"
    yield ""


def _keys() -> Iterator[str]:
    yield "## Keys\n"
    for section, keys in groupby(KEYS, lambda key: key.rpartition(".")[0]):
        yield f"### `{section}`\n" if section else "### Top level\n"
        owner = type(value_of(DEFAULTS, section) if section else DEFAULTS)
        meanings = dict(_members(ast.parse(inspect.getsource(owner)).body[0]))
        if case := getattr(owner, "IDLE", None):
            yield f"These keys have no effect when {_when([case])}.\n"
        yield "| key | default | meaning | takes |\n|---|---|---|---|"
        for key in keys:
            about = KEYS[key].metadata
            default = spell(value_of(DEFAULTS, key))
            default = f"`auto` (`{default}`)" if key in AUTO_KEYS else f"`{default}`"
            meaning = " ".join(meanings[key.rpartition(".")[2]].split())
            idle = f" No effect when {_when(about['idle'])}." if about["idle"] else ""
            yield f"| `{key}` | {default} | {meaning}{idle} | {about['rule'].expects} |"
        yield ""


def _when(cases: Sequence[Idle]) -> str:
    names = {name: f"the {name}" for name in ("algorithm", "optimizer", "memory", "policy")}
    text = "; or ".join(case.when or case.reason for case in cases)
    return re.sub(r"\w+([._]\w+)+", r"`\g<0>`", text.format(**names, distribution="a custom one"))


def _api() -> Iterator[str]:
    for title, names in API.items():
        yield f"## {title}\n"
        for name in names.split():
            yield from _describe(f"rlkit.{name}", getattr(rlkit, name))
    yield "## Testing\n"
    for name in rlkit.testing.__all__:
        yield from _describe(f"rlkit.testing.{name}", getattr(rlkit.testing, name))


def _describe(name: str, thing: Any) -> Iterator[str]:
    node = ast.parse(textwrap.dedent(inspect.getsource(thing))).body[0]
    assert isinstance(node, ast.FunctionDef | ast.ClassDef)
    yield f"### `{name}`\n"
    if isinstance(node, ast.FunctionDef):
        yield f"`{node.name}({_parameters(node)})`\n"
    elif node.name in _MADE_BY_USERS:
        (constructor,) = (x for x in node.body if getattr(x, "name", None) == "__init__")
        yield f"`{node.name}({_parameters(constructor)})`\n"
    # The entries under `Args:` and `Raises:` become a list.
    text = re.sub(r"(?m)^    (\w+): ", r"- `\1`: ", ast.get_docstring(node) or "")
    yield re.sub(r"(?m)^ +", "  ", text) + "\n"
    if isinstance(node, ast.ClassDef) and (members := list(_members(node))):
        yield "| member | |\n|---|---|"
        for member, about in members:
            yield f"| `{member}` | {' '.join(about.split())} |".replace("||", r"\|\|")
        yield ""


def _members(owner: Any) -> Iterator[tuple[str, str]]:
    for node, following in pairwise([*owner.body, None]):
        if isinstance(node, ast.AnnAssign | ast.Assign):
            name = ast.unparse(node.target if isinstance(node, ast.AnnAssign) else node.targets[0])
            about = ast.literal_eval(following.value) if isinstance(following, ast.Expr) else ""
            is_a_field = bool(owner.decorator_list)
            if (about or is_a_field) and not name.startswith("_"):
                yield name, about
        elif isinstance(node, ast.FunctionDef) and owner.name not in _WITH_INTERNAL_METHODS:
            about = ast.get_docstring(node) or ""
            if about and (node.name == "__call__" or not node.name.startswith("_")):
                is_a_property = any("property" in ast.unparse(x) for x in node.decorator_list)
                yield node.name if is_a_property else f"{node.name}({_parameters(node)})", about


def _parameters(function: Any) -> str:
    for argument in ast.walk(function.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    return re.sub(r"^(self|cls)(, )?", "", ast.unparse(function.args))


if __name__ == "__main__":
    for page, content in pages().items():
        page.write_text(content, "utf-8", newline="\n")

"""The tables of docs/configuration.md. `python -m rlkit.config.reference` prints them."""

from itertools import groupby

from rlkit.config.keys import DEFAULTS, KEYS, value_of
from rlkit.config.rules import spell
from rlkit.config.schema import AUTO_KEYS


def reference() -> str:
    lines = []
    for section, keys in groupby(KEYS, lambda key: key.rpartition(".")[0]):
        title = f"`{section}`" if section else "Top level"
        lines += [f"### {title}", "", "| key | default | meaning | takes |", "|---|---|---|---|"]
        for key in keys:
            about = KEYS[key].metadata
            default = spell(value_of(DEFAULTS, key))
            default = f"`auto` (`{default}`)" if key in AUTO_KEYS else f"`{default}`"
            lines.append(f"| `{key}` | {default} | {about['doc']} | {about['rule'].expects} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    print(reference(), end="")

"""`command=import_rllib` and `command=import_sb3`: another library's config as an experiment."""

import re
import sys
from pathlib import Path

from rlkit.atomic import unused_path, write_atomically
from rlkit.config.schema import Config
from rlkit.errors import ConfigError
from rlkit.importers.experiment import Experiment
from rlkit.importers.rllib import translation as rllib
from rlkit.importers.rllib.objects import is_rllib_config, translate_config
from rlkit.importers.rllib.reading import read_rllib
from rlkit.importers.sb3 import translation as sb3
from rlkit.importers.sb3.reading import read_entry
from rlkit.importing import import_object
from rlkit.plugins.commands import Invocation


def import_rllib(invocation: Invocation) -> None:
    config = invocation.config
    if config.file is None:
        raise ConfigError("command=import_rllib needs file=PATH: RLlib's YAML or params.json.")
    if not re.fullmatch(r"[\w.]{2,}:[\w.]+", config.file):  # one letter is a Windows drive
        _write(rllib.translate(read_rllib(Path(config.file), config.entry)), config)
    elif is_rllib_config(given := import_object(config.file, f"file={config.file}")):
        _write(translate_config(given), config)
    else:
        raise ConfigError(f"file={config.file} is not an AlgorithmConfig, or its to_dict().")


def import_sb3(invocation: Invocation) -> None:
    config, named = invocation.config, invocation.keys
    if config.file is None:
        raise ConfigError("command=import_sb3 needs file=PATH, such as the RL Zoo's ppo.yml.")
    entry = read_entry(Path(config.file), config.entry)
    algorithm = config.algorithm.name if "algorithm.name" in named else entry.algorithm
    _write(sb3.translate(algorithm.lower(), entry.env, entry.settings, entry.name), config)


def _write(experiment: Experiment, config: Config) -> None:
    if config.import_strict:
        experiment.refuse_losses()
    if (out := config.out) is None:
        print(experiment.text(), end="")
        return
    path = unused_path(out)
    for remark in experiment.remarks():
        print(remark, file=sys.stderr)
    write_atomically(path, experiment.text().encode())
    print(f"Experiment: {path}")

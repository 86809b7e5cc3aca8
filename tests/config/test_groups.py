"""Config groups of users and plugins, and the sweeps that their files hold."""

from pathlib import Path

import pytest

from rlkit.config.compose import compose_config
from rlkit.errors import ConfigError
from rlkit.training.arguments import config_from_arguments
from tests.helpers import cli


def write(name, text):
    (path := Path("conf", f"{name}.yaml")).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"# @package _global_\n{text}")


def test_a_plugins_own_group_is_told_its_plus_sign_and_needs_none_in_a_dict():
    write("track/hilly", "seed: 7")
    where = {"plugin_dirs": [Path("conf").resolve()]}
    with pytest.raises(ConfigError, match=r"group track is added with a plus sign: \+track=NAME"):
        compose_config(["track=hilly"], **where)
    with pytest.raises(ConfigError, match="There is no key trick"):
        compose_config(["trick=hilly"], **where)
    assert compose_config(["+track=hilly"], **where).seed == 7
    assert compose_config(values={"track": "hilly"}, **where).seed == 7


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-m", "+experiment=plain,grid"], "=grid sets hydra.sweeper.params.seed, hydra.sweeper,"),
        (["+experiment=grid"], "values for seed, which only a sweep reads. Add -m"),
    ],
)
def test_a_sweep_that_hydra_would_pass_over_is_refused_before_any_job(arguments, message):
    write("experiment/plain", "seed: 1")
    write("experiment/grid", "hydra: {sweeper: {params: {seed: '1,2,3'}, max_batch_size: 1}}")
    stderr = cli("--config-dir", "conf", *arguments, expect=2).stderr
    assert message in stderr
    assert "Traceback" not in stderr
    assert not list(Path().glob("outputs/**/*.json"))


def test_such_a_sweep_is_refused_from_python():
    write("experiment/grid", "hydra: {sweeper: {params: {seed: '1,2,3'}}}")
    with pytest.raises(ConfigError, match="values for seed, which only a sweep reads"):
        config_from_arguments(None, {}, "grid", "conf")
    assert config_from_arguments(None, {"seed": 2}, "grid", "conf")[0].seed == 2


@pytest.mark.slow
def test_the_command_line_may_take_its_place():
    write("experiment/a", "hydra: {sweeper: {params: {seed: '1,2,3'}}}")
    write("experiment/b", "hydra: {sweeper: {params: {seed: '4,5'}}}")
    arguments = "-m", "+experiment=a,b", "seed=0", "command=plan", "tracking.enabled=false"
    assert cli("--config-dir", "conf", *arguments).stdout.count("CartPole-v1") == 2

import re
from pathlib import Path

import hydra
import numpy as np
import pytest
import yaml

import rlkit
from rlkit.config.compose import compose_config
from rlkit.config.keys import DEFAULTS, KEYS, as_plain_data, value_of
from rlkit.config.parse import parse_config
from rlkit.config.rules import spell
from rlkit.job import prepare_job
from tests.helpers import ROOT

SHIPPED = sorted(f"{path.parent.name}={path.stem}" for path in ROOT.glob("conf/*/*.yaml"))
EXPERIMENT = """\
# @package _global_
defaults:
  - override /optimizer: sgd
env:
  id: Acrobot-v1
optimizer:
  lr: 1e-4
algorithm:
  train_batch_size: 4_000
stop:
  timesteps_total: 1e6
"""


def save_experiment(content, name="mine.yaml"):
    Path("conf/experiment").mkdir(parents=True, exist_ok=True)
    Path("conf/experiment", name).write_bytes(content)


@pytest.mark.slow_after(4)
@pytest.mark.parametrize("choice", SHIPPED)
def test_everything_shipped_composes_and_plans_without_a_notice(choice):
    fitting = {f"algorithm={name}": ["env=pendulum"] for name in ("tqc", "td3", "td7", "ddpg")}
    fitting["model=cnn"] = ["env.id=tests.toys:tiny_images"]
    fitting["batch_mode=first_ready"] = ["sampler=workers"]
    for name in ("bc", "cql", "iql", "td3bc"):
        actions = ("left", "right") if name == "cql" else (0.5, -0.5)
        rows = [f"{row // 5},{row},{actions[row % 2]},1" for row in range(50)]
        Path(f"{name}.csv").write_text("\n".join(["episode,obs,action,reward", *rows]))
        fitting[f"algorithm={name}"] = [f"data.path={name}.csv"]
    env = fitting.get(choice, [])
    config = compose_config([choice.replace("experiment=", "+experiment="), *env, "strict=true"])
    try:
        assert prepare_job(config).plan.notices == ()
    except rlkit.ConfigError as error:
        if "not installed" not in str(error) and "no module" not in str(error):
            raise
        pytest.skip(str(error))


def test_one_call_leaves_nothing_in_the_next_ones_config():
    first = compose_config(values={"optimizer.lr": 0.5, "env.kwargs.size": 3})
    assert (first.optimizer.lr, first.env.kwargs) == (0.5, {"size": 3})
    assert compose_config() == DEFAULTS


def test_the_default_presets_are_the_schemas_defaults():
    assert compose_config() == DEFAULTS == parse_config(as_plain_data(DEFAULTS))


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (EXPERIMENT.encode(), "mine.yaml"),
        (EXPERIMENT.encode(), "mine.yml"),
        (EXPERIMENT.encode(), "cartpole.yaml"),
        (EXPERIMENT.encode("utf-8-sig"), "mine.yaml"),
        (EXPERIMENT.encode("utf-16"), "mine.yaml"),
        (EXPERIMENT.replace("\n", "\r\n").encode(), "mine.yaml"),
        (f"# Über-experiment\n{EXPERIMENT}".encode(), "mine.yaml"),
        (EXPERIMENT.partition("\n")[2].encode(), "mine.yaml"),
    ],
    ids=["plain", "yml", "built-in name", "BOM", "UTF-16", "CRLF", "comment first", "no header"],
)
def test_an_experiment_file_as_people_save_it(content, name):
    save_experiment(content, name)
    config = compose_config([f"+experiment={Path(name).stem}"], config_dir="conf")
    assert (config.env.id, config.optimizer.name, config.optimizer.lr) == (
        "Acrobot-v1",
        "sgd",
        1e-4,
    )
    assert (config.algorithm.train_batch_size, config.stop.timesteps_total) == (4000, 1_000_000)
    assert type(config.stop.timesteps_total) is int


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"algorithm:\n  gama: 0.9", r"Did you mean algorithm\.gamma\?"),
        (b"algorithm:\n  lr: 0.9", r"Did you mean optimizer\.lr\?"),
        (b"optimizer: sgd", "override /optimizer: NAME"),
        (b"algorithm:\n\tgamma: 0.9", r"(?s)mine\.yaml is not valid YAML.*line 2"),
        (b"seed: 1\nseed: 2", "duplicate key seed"),
        (b"algorithm:\n  train_batch_size: 4,000", "without commas"),
        (b"# caf\xe9\nseed: 1", "not UTF-8"),
        (b"- seed", "holds a list"),
        (b"", "sets no key"),
        ("env:\n  id:\xa0Acrobot-v1".encode(), "no-break space"),
        (b"seed: ${nowhere}", "seed: .*nowhere"),
        (b"seed: !!python/object/apply:os.getpid []", "not valid YAML"),
        (b"#" * 1_000_001, "larger than"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_mistakes_in_an_experiment_file(content, message):
    save_experiment(content)
    with pytest.raises(rlkit.ConfigError, match=message):
        compose_config(["+experiment=mine"], config_dir="conf")


@pytest.mark.slow_after(6)
@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("algorithm.train_bach_size=1", "Did you mean algorithm.train_batch_size?"),
        ("+algorithm.train_bach_size=1", "Did you mean algorithm.train_batch_size?"),
        ("train_batch_size=1", "Did you mean algorithm.train_batch_size?"),
        ("optimiser=sgd", "Did you mean optimizer?"),
        ("optimizer=adamm", "Did you mean adam?"),
        ("batch_mode=complete_episode", "Did you mean complete_episodes?"),
        ("+experiment=cartpol", "Did you mean cartpole?"),
        ("experiment=cartpole", "+experiment=NAME"),
        ("env=Ant-v5", "set env.id"),
        ("env.vectorize=nativ", "Did you mean native?"),
        ("algorithm.train_batch_size=1e12", "a whole number from 1 to 1,000,000,000"),
        ("algorithm.train_batch_size=10.5", "algorithm.train_batch_size=10.5: expected a whole"),
        ("algorithm.train_batch_size=true", "expected a whole"),
        ("algorithm.gamma=1.01", "a number from 0 to 1"),
        ("model.fcnet_hiddens=64", "square brackets"),
        ("model.fcnet_hiddens=[64,0]", "model.fcnet_hiddens=[64,0]"),
        ("optimizer.schedule=[[5,1],[5,0]]", "must increase"),
        ("seed=0,1", "Add -m"),
        ("cartpole", "key=value"),
    ],
)
def test_mistakes_on_the_command_line(argument, message):
    with pytest.raises(rlkit.ConfigError, match=re.escape(message)):
        compose_config([argument])


@pytest.mark.parametrize("key", [k for k in KEYS if "number" in KEYS[k].metadata["rule"].expects])
def test_no_numeric_key_takes_nonsense(key):
    unbounded = key in (
        "stop.episode_return_mean",
        "model.log_std_init",
        "algorithm.target_entropy",
        "data.missing",
    )
    for value in [np.nan, np.inf, 10**400, "many", *([] if unbounded else [-1, 1e16])]:
        with pytest.raises(rlkit.ConfigError, match=re.escape(f"{key}=")):
            parse_config({key: value})


@pytest.mark.parametrize(
    "key",
    [
        "algorithm.train_batch_size",
        "algorithm.sgd_minibatch_size",
        "algorithm.num_sgd_iter",
        "sampler.num_envs_per_worker",
        "sampler.rollout_fragment_length",
        "optimizer.lr",
        "env.horizon",
        "stop.iterations",
    ],
)
def test_sizes_cannot_be_zero(key):
    with pytest.raises(rlkit.ConfigError, match=re.escape(f"{key}=0: expected")):
        parse_config({key: 0})


def test_the_command_line_beats_an_experiment_with_keys_and_with_presets():
    save_experiment(
        b"env:\n  id: Acrobot-v1\noptimizer:\n  name: adamw\n  lr: 0.1\n  momentum: 0.1"
    )
    arguments = ["+experiment=mine", "env=pendulum", "optimizer=sgd", "optimizer.momentum=0.5"]
    config = compose_config(arguments, config_dir="conf")
    names = "env.id", "optimizer.name", "optimizer.lr", "optimizer.momentum"
    assert [value_of(config, name) for name in names] == ["Pendulum-v1", "sgd", 0.1, 0.5]


@pytest.mark.parametrize("argument", ["env.kwargs.g=2", "+env.kwargs.g=2", "env.kwargs={g:2}"])
def test_options_need_no_plus_sign(argument):
    assert compose_config([argument]).env.kwargs == {"g": 2}


def test_python_values_arrive_as_they_are():
    save_experiment(b"algorithm:\n  sgd_minibatch_size: ${algorithm.train_batch_size}")
    grid = np.eye(2)
    values = {"algorithm": {"train_batch_size": 77}, "seed": np.int64(5), "optimizer": "sgd"}
    values |= {"env.kwargs": {"size": (1, 2)}, "env.kwargs.grid": grid, "tracking.run_name": "${x}"}
    config = compose_config(["+experiment=mine"], values, "conf")
    assert (config.algorithm.sgd_minibatch_size, config.seed) == (77, 5)
    assert (config.optimizer.name, config.tracking.run_name) == ("sgd", "${x}")
    assert config.env.kwargs == {"size": (1, 2), "grid": grid}
    assert yaml.safe_load(yaml.safe_dump(as_plain_data(config)))["env"]["kwargs"]["size"] == [1, 2]


def test_a_calling_hydra_application_keeps_its_own_configs(tmp_path):
    (tmp_path / "theirs.yaml").write_text("answer: 42")
    with hydra.initialize_config_dir(str(tmp_path), version_base="1.3"):
        assert compose_config(["seed=3"]).seed == 3
        assert hydra.compose("theirs").answer == 42


def test_a_capital_suffix_and_sections_left_empty():
    save_experiment(b"tracking:\nmodel:\n  # use_lstm: true\nseed: 7\n", "mine.YAML")
    expected = parse_config({"seed": 7, "presets": {"experiment": "mine"}})
    assert compose_config(["+experiment=mine"], config_dir="conf") == expected


def test_text_is_spelt_as_it_was_written():
    assert spell({"name": "Ünï"}) == '{"name":"Ünï"}'


@pytest.mark.parametrize(
    ("key", "ours"),
    [
        ("learning_rate", "optimizer.lr"),
        ("algorithm.batch_size", "algorithm.sgd_minibatch_size"),
        ("policy_kwargs.net_arch", "model.fcnet_hiddens"),
    ],
)
def test_a_name_of_stable_baselines_gets_ours(key, ours):
    with pytest.raises(rlkit.ConfigError, match=f"Stable-Baselines3's name for {ours}"):
        compose_config([f"{key}=1"])

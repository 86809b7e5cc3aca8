"""`command=import_sb3`, against what Stable-Baselines3 does with the same settings."""

import inspect
from collections import OrderedDict
from pathlib import Path

import pytest
import sb3_contrib
import stable_baselines3 as sb3
import yaml

import rlkit
from rlkit.cli.imports import import_sb3
from rlkit.config.compose import compose_config
from rlkit.config.foreign_names import SB3_NAMES
from rlkit.config.keys import value_of
from rlkit.job import prepare_job
from tests.helpers import ROOT, cli, fresh_model, invocation, iterate, loop_of

ZOO = Path(__file__).with_name("samples") / "zoo.yml"
OUT = Path("conf/experiment/imported.yaml")
CLASSES = {kind.__name__.lower(): kind for kind in (sb3.PPO, sb3.A2C, sb3.DQN, sb3.SAC, sb3.TD3)}
CLASSES |= {"ddpg": sb3.DDPG, "ppo_lstm": sb3_contrib.RecurrentPPO}


def imported(algorithm, env, content, *overrides, strict=False):
    if isinstance(content, dict):
        content = yaml.safe_dump({env: content}).encode()
    Path(f"{algorithm}.yml").write_bytes(content)
    settings = {"file": f"{algorithm}.yml", "entry": env, "out": OUT, "import_strict": strict}
    import_sb3(invocation(settings))
    return compose_config(["+experiment=imported", *overrides], config_dir="conf")


def assert_holds(config, expected):
    assert {key: value_of(config, key) for key in expected} == expected


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_entry_says_first_what_will_differ(encoding, capsys):
    config = imported("ppo", "Pendulum-v1", ZOO.read_text().replace("\n", "\r\n").encode(encoding))
    expected = {
        "env.wrappers": ({"id": "TimeLimit", "max_episode_steps": 50},),
        "env.normalize_obs": True,
        "env.normalize_reward": False,
        "sampler.num_envs_per_worker": 3,
        "model.frame_stack": 2,
        "model.fcnet_hiddens": (32, 16),
        "model.fcnet_activation": "relu",
        "optimizer.lr": 3e-4,
        "optimizer.schedule": "linear",
        "algorithm.train_batch_size": 60,
        "algorithm.sgd_minibatch_size": 30,
        "algorithm.clip_param": 0.1,
        "algorithm.target_kl": 0.03,
        "stop.timesteps_total": 200_000,
    }
    assert_holds(config, expected)
    assert prepare_job(config).plan.notices == ()
    said, comments = capsys.readouterr().err, OUT.read_text().partition("\nenv:")[0]
    for difference in ("ortho_init", "clip_range stays at 0.1", "between epochs"):
        assert difference in said
        assert difference in comments


def test_the_command_takes_merged_entries_and_another_algorithm():
    arguments = f"file={ZOO}", "entry=MountainCarContinuous-v0", "algorithm.name=ppo_lstm"
    text = cli("command=import_sb3", *arguments, "import_strict=false").stdout
    assert "no such setting: mystery" in text
    model = yaml.safe_load(text)["model"]
    assert (model["use_lstm"], model["max_seq_len"], model["fcnet_hiddens"]) == (True, 10, [])


@pytest.mark.slow
@pytest.mark.parametrize("name", CLASSES)
def test_a_silent_entry_gets_their_defaults_and_their_network(name):
    env = "CartPole-v1" if name in ("dqn", "a2c") else "Pendulum-v1"
    config = imported(name, env, {"n_timesteps": 1000})
    theirs = CLASSES[name]("MlpLstmPolicy" if "lstm" in name else "MlpPolicy", env, device="cpu")
    job, algorithm = prepare_job(config), config.algorithm
    assert job.plan.notices == ()
    network = getattr(theirs, "actor", getattr(theirs, "q_net", theirs.policy))
    # torch's LSTM has two biases.
    weights = sum(x.numel() for n, x in network.named_parameters() if "bias_hh" not in n)
    assert sum(x.numel() for x in fresh_model(job).parameters()) == weights
    defaults = {n: x.default for n, x in inspect.signature(CLASSES[name]).parameters.items()}
    ours = {
        "learning_rate": config.optimizer.lr,
        "max_grad_norm": config.optimizer.grad_clip,
        "buffer_size": algorithm.buffer_size,
        "learning_starts": algorithm.num_steps_sampled_before_learning_starts,
        "train_freq": config.sampler.rollout_fragment_length,
        "gamma": algorithm.gamma,
        "n_epochs": algorithm.num_sgd_iter,
        "normalize_advantage": algorithm.normalize_advantages,
        "batch_size": algorithm.train_batch_size,
    }
    if not job.plan.replays:
        ours |= {"n_steps": ours["batch_size"], "batch_size": algorithm.sgd_minibatch_size}
    shared = ours.keys() & defaults.keys()
    assert {n: ours[n] for n in shared} == {n: defaults[n] for n in shared}
    assert config.optimizer.grad_clip == defaults.get("max_grad_norm")
    assert config.optimizer.eps == getattr(theirs, "actor", theirs.policy).optimizer.defaults["eps"]


def test_dqn_makes_as_many_updates_and_explores_as_much_as_theirs():
    given = {"train_freq": 10, "gradient_steps": 3, "learning_starts": 40, "batch_size": 8}
    given |= {"exploration_fraction": 0.5, "target_update_interval": 50, "buffer_size": 1000}
    theirs = sb3.DQN("MlpPolicy", "CartPole-v1", **given, device="cpu").learn(400)
    config = imported("dqn", "CartPole-v1", given | {"n_timesteps": 400}, "device=cpu")
    assert config.algorithm.target_update_interval == 15
    (_, always), (start, first), (end, last) = config.algorithm.epsilon
    schedule = [theirs.exploration_schedule(1 - step / 400) for step in (start, end)]
    assert (always, start, end, [first, last]) == (1, 40, 200, pytest.approx(schedule))
    with loop_of(prepare_job(config)) as loop:
        assert iterate(loop)["batch/updates"] == theirs._n_updates


def test_atari_and_hindsight():
    config = imported("ppo", "BreakoutNoFrameskip-v4", ZOO.read_bytes())
    kwargs = {"reward_clipping": False, "stack_num": 4, "repeat_action_probability": 0}
    expected = {"env.id": "ale_py:ALE/Breakout-v5", "env.kwargs": kwargs, "model.frame_stack": 1}
    assert_holds(config, expected | {"model.vf_share_layers": True, "model.fcnet_hiddens": (512,)})
    OUT.unlink()
    entry = {"replay_buffer_class": "HerReplayBuffer", "policy": "MultiInputPolicy"}
    entry |= {"replay_buffer_kwargs": "dict(goal_selection_strategy='final', n_sampled_goal=2)"}
    config = imported("dqn", "bit_flip", entry)
    assert_holds(config, {"algorithm.hindsight": "final", "algorithm.hindsight_goals": 2})


@pytest.mark.parametrize(
    ("algorithm", "entry", "message"),
    [
        ("ppo", {"policy_kwargs": "dict(a=open('made', 'w'))"}, "is never evaluated"),
        ("ppo", {"policy_kwargs": "dict(net_arch=[64] * 2)"}, "Write out what it stands for"),
        ("ppo", {"policy_kwargs": "[1]"}, "policy_kwargs: .* should hold keys and values"),
        (
            "ppo",
            {"learning_rate": "cos_1e-3"},
            "learning_rate: cos_1e-3 cannot become optimizer.lr",
        ),
        ("ppo", {"n_steps": "many"}, "n_steps=many: expected a whole number"),
        ("ppo", {"policy": "mine.Policy"}, "a class of its own"),
        ("ppo", {"env_wrapper": [3]}, "env_wrapper: 3 should be a dotted path"),
        ("trpo", {}, "is for trpo.*give algorithm.name"),
        ("ppo", b"CartPole-v0: {}", "no settings under that name. Did you mean CartPole-v0"),
    ],
)
def test_mistakes(algorithm, entry, message):
    with pytest.raises(rlkit.ConfigError, match=message):
        imported(algorithm, "CartPole-v1", entry)
    assert not Path(OUT).exists()


def test_the_manual_maps_every_name():
    manual = (ROOT / "docs/from-sb3.md").read_text()
    assert [name for name in SB3_NAMES if f"`{name}`" not in manual] == []


def test_tqc_and_gsde_come_over_and_nothing_is_left_to_be_chosen():
    entry = {"use_sde": True, "train_freq": 64, "top_quantiles_to_drop_per_net": 5}
    config = imported("tqc", "Pendulum-v1", entry, strict=True)
    expected = {"algorithm.name": "tqc", "model.use_sde": True, "model.log_std_init": -3}
    assert_holds(config, expected | {"sampler.noise_steps": 64, "env.normalize_obs": False})
    job = prepare_job(config)
    assert (job.config.algorithm.dropped_quantiles, job.plan.notices, job.plan.defaults) == (
        5,
        (),
        {},
    )
    Path(OUT).unlink()
    config = imported("ppo", "Pendulum-v1", {"use_sde": True, "sde_sample_freq": 4}, strict=True)
    assert config.sampler.noise_steps == 4


def test_a_setting_that_changes_what_is_learned_is_refused():
    with pytest.raises(rlkit.ConfigError, match=r"ortho_init: weights always start orthogonal"):
        imported("ppo", "Pendulum-v1", {"policy_kwargs": {"ortho_init": False}}, strict=True)
    imported("ppo", "Pendulum-v1", {"use_sde": False, "verbose": 1}, strict=True)


def test_the_config_that_the_zoo_saves_beside_an_agent():
    settings = {"n_steps": 32, "policy_kwargs": "dict(net_arch=[48])", "train_freq": None}
    arguments = {"algo": "a2c", "env": "Acrobot-v1", "gym_packages": ()}
    for name, content in {"config": settings, "args": arguments}.items():
        Path(f"{name}.yml").write_text(yaml.dump(OrderedDict(content)))
    import_sb3(invocation({"file": "config.yml", "out": OUT}))
    config = compose_config(["+experiment=imported"], config_dir="conf")
    expected = {"algorithm.name": "a2c", "env.id": "Acrobot-v1", "model.fcnet_hiddens": (48,)}
    assert_holds(config, expected | {"algorithm.train_batch_size": 32})

    Path("config.yml").write_text(yaml.dump(OrderedDict(callback=Path("ran").touch)))
    with pytest.raises(rlkit.ConfigError, match="more than plain settings"):
        import_sb3(invocation({"file": "config.yml"}))

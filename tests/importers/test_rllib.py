import json
import re
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch

import rlkit
from rlkit.cli.imports import import_rllib
from rlkit.config.compose import compose_config
from rlkit.config.foreign_names import RLLIB_NAMES
from rlkit.config.keys import value_of
from rlkit.importers.env_ids import env_id
from rlkit.job import prepare_job
from tests.helpers import ROOT, cli, fresh_model, invocation

SAMPLES = Path(__file__).with_name("samples")
OUT = "conf/experiment/imported.yaml"


def imported(path, **settings):
    import_rllib(invocation({"file": path, "out": OUT, "import_strict": False, **settings}))
    return compose_config(["+experiment=imported"], config_dir="conf")


def written(name, text):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return name


def assert_holds(config, expected):
    assert {key: value_of(config, key) for key in expected} == expected


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_tuned_example(encoding):
    text = (SAMPLES / "tuned.yaml").read_text().replace("\n", "\r\n")
    config = imported(written("x.yml", text.encode(encoding)))
    expected = {
        "env.id": "Pendulum-v1",
        "env.normalize_obs": True,
        "env.normalize_reward": False,
        "sampler.num_workers": 0,
        "sampler.num_envs_per_worker": 20,
        "algorithm.gae_lambda": 0.1,
        "algorithm.num_sgd_iter": 6,
        "algorithm.clip_param": 0.3,
        "algorithm.kl_coeff": 0.2,
        "algorithm.vf_clip_range": None,
        "optimizer.grad_clip": None,
        "stop.episode_return_mean": -400,
        "stop.timesteps_total": 400_000,
    }
    assert_holds(config, expected)
    assert prepare_job(config).plan.notices == ()
    comments = [line for line in Path(OUT).read_text().splitlines() if "Not carried" in line]
    assert {line.split()[-1] for line in comments} == {"framework", "num_workers"}
    assert config.algorithm.vf_loss_cap == 10


@pytest.mark.slow
def test_a_grid_search_becomes_a_sweep():
    Path("conf/experiment").mkdir(parents=True)
    Path(OUT).write_text(cli("command=import_rllib", f"file={SAMPLES / 'tuned.yaml'}").stdout)
    done = cli("--config-dir", "conf", "+experiment=imported", "command=plan")
    assert done.stdout.count("exactly 512 steps") == 4
    assert "optimizer.lr=0.001" in done.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("encoding", "two"), [("utf-8", "2"), ("utf-8-sig", "2.0"), ("utf-16", '"2"')]
)
def test_a_params_json(encoding, two):
    text = (SAMPLES / "params.json").read_text().replace("  ", "\t").replace(": 2,", f": {two},")
    config = imported(written("params.json", text.encode(encoding)))
    expected = {
        "env.id": "cartpole_no_velocity",
        "sampler.num_workers": 1,
        "batch_mode.name": "complete_episodes",
        "algorithm.train_batch_size": 1000,
        "algorithm.sgd_minibatch_size": 200,
        "optimizer.schedule": ((0, 1e-3), (10_000, 1e-4)),
        "model.fcnet_hiddens": (256, 256),
        "model.lstm_cell_size": 256,
        "model.post_fcnet_hiddens": (8,),
    }
    assert_holds(config, expected)
    assert prepare_job(config).plan.notices == ()
    assert "compress_observations" in Path(OUT).read_text()


def test_text_stays_text():
    kwargs = {"name": "${oc.env:HOME}", "odd": "a\\${b}", "size": "1e5"}
    content = {"env": "CartPole-v1", "env_config": kwargs, "x\nseed: 9": 1}
    config = imported(written("p.json", json.dumps(content)))
    assert (config.env.kwargs, config.seed) == (kwargs, 0)


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("CartPole-v0", "CartPole-v0"),
        ("LunarLander-v2", "LunarLander-v3"),
        ("Hopper-v2", "Hopper-v5"),
        ("PongNoFrameskip-v4", "ale_py:ALE/Pong-v5"),
        ("my_package.envs.Maze", "my_package.envs:Maze"),
    ],
)
def test_env_ids(theirs, ours):
    assert env_id(theirs)[0] == ours


TWO = "a: {run: PPO, env: CartPole-v1}\nb: {run: PPO, env: Acrobot-v1}"


def test_one_of_several_experiments_is_chosen():
    assert imported(written("x.yaml", TWO), entry="b").env.id == "Acrobot-v1"


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("x.yaml", TWO, "holds the experiments a, b. Choose one with entry="),
        ("x.yaml", "x: {run: MARWIL, env: CartPole-v1}", "run: MARWIL"),
        ("x.yaml", "lr: 0.1", "names no env"),
        ("x.yaml", "env: CartPole-v1\nlambda: 7", "lambda: 7 cannot become algorithm.gae_lambda"),
        ("x.yaml", "", "does not hold an RLlib config"),
        ("x.json", '{"env": ', "not valid JSON"),
    ],
)
def test_mistakes(name, text, message):
    with pytest.raises(rlkit.ConfigError, match=message):
        imported(written(name, text))


def test_an_existing_file_is_not_overwritten():
    with pytest.raises(rlkit.ConfigError, match="exists already"):
        imported(SAMPLES / "tuned.yaml", out=written("mine.yaml", "precious"))
    assert Path("mine.yaml").read_text() == "precious"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("argument", "hint"),
    [
        ("num_env_runners=2", "RLlib's name for sampler.num_workers"),
        ("algorithm.lambda=0.9", "RLlib's name for algorithm.gae_lambda"),
        ("+algorithm.num_epochs=3", "RLlib's name for algorithm.num_sgd_iter"),
        ("stop.training_iteration=3", "RLlib's name for stop.iterations"),
        ("algorithm.vf_clip_param=10", "algorithm.vf_loss_cap"),
        ("env_config.size=3", "env.kwargs"),
    ],
)
def test_an_rllib_spelling_on_the_command_line_gets_ours(argument, hint):
    with pytest.raises(rlkit.ConfigError, match=re.escape(hint)):
        compose_config([argument])


def test_the_manual_maps_every_renamed_key():
    manual = (ROOT / "docs/from-rllib.md").read_text()
    for ours, theirs in RLLIB_NAMES.items():
        for name in (spelling.rpartition(".")[2] for spelling in theirs):
            assert name == ours.rpartition(".")[2] or name[0] == "_" or f"`{name}`" in manual


def test_the_hooks_columns_and_methods_in_the_manual_are_rllibs_and_ours():
    def words_in(folder, *files):
        return set(re.findall(r"\w+", "".join((folder / x).read_text("utf-8") for x in files)))

    rllib = Path(find_spec("ray").origin).with_name("rllib")
    files = "callbacks/callbacks.py", "policy/sample_batch.py", "core/columns.py"
    files += "models/modelv2.py", "models/torch/recurrent_net.py", "core/rl_module/rl_module.py"
    theirs = words_in(rllib, *files, *rllib.glob("core/rl_module/apis/*.py"))
    ours = words_in(ROOT / "docs", "api.md", "plugins.md", "models.md", "configuration.md")
    tables = (ROOT / "docs/from-rllib.md").read_text("utf-8").split("## Callbacks and models")[1]
    rows = re.findall(r"^\| (`.*?) \| (.*) \|$", tables, re.MULTILINE)
    assert len(rows) > 20
    for left, right in rows:
        assert set(re.findall(r"`(\w+)`", left)) <= theirs
        assert set(re.findall(r"`(\w+)`", right)) <= ours | {
            "original_batches",
            "on_evaluate_start",
        }


@pytest.mark.parametrize(("key", "algorithm"), [("policy_delay", "DDPG"), ("bc_iters", "CQL")])
def test_the_params_of_another_algorithm_are_refused(key, algorithm):
    with pytest.raises(rlkit.ConfigError, match=f"it is for {algorithm}"):
        imported(written("params.json", json.dumps({"env": "CartPole-v1", key: False})))


@pytest.mark.parametrize(("run", "clip"), [("APPO", 0.4), ("IMPALA", 1e9)])
def test_vtrace_algorithms_become_appo_and_say_first_what_differs(run, clip, capsys):
    text = f"x: {{run: {run}, env: CartPole-v1, config: {{vtrace_clip_rho_threshold: 2.0}}}}"
    config = imported(written("x.yaml", text))
    expected = {"algorithm.name": "appo", "algorithm.clip_param": clip, "sampler.overlap": True}
    assert_holds(config, expected | {"algorithm.sgd_minibatch_size": 500})
    assert prepare_job(config).config.algorithm.vtrace_rho_clip == 2
    remarks = capsys.readouterr().err
    assert f"{run} becomes algorithm=appo" in remarks.splitlines()[0]
    assert "vtrace_clip_pg_rho_threshold" in remarks


def test_atari_is_preprocessed_as_rllib_does_it():
    config = imported(written("x.yaml", "env: ALE/Pong-v5\nenv_config: {frameskip: 1}"))
    kwargs = {"frameskip": 4, "reward_clipping": False}
    assert_holds(config, {"env.kwargs": kwargs, "env.clip_reward": 1})


def test_shared_layers_and_a_linear_activation():
    model = "model: {vf_share_layers: true, fcnet_activation: linear, fcnet_hiddens: [4]}"
    config = imported(written("x.yaml", f"env: CartPole-v1\nvf_share_layers: false\n{model}"))
    assert config.model.vf_share_layers is False
    network, obs = fresh_model(prepare_job(config)).body.trunk.encoder, torch.randn(3, 4)
    torch.testing.assert_close(network(5 * obs), 5 * network(obs))


def test_dqn_counts_its_target_interval_in_updates():
    text = """x:
      run: DQN
      env: CartPole-v1
      config:
        n_step: 3
        num_envs_per_env_runner: 2
        hiddens: [32]
        num_atoms: 51
        lambda: 0.9
        target_network_update_freq: 600
        exploration_config: {epsilon_timesteps: 500}
        replay_buffer_config: {type: MultiAgentReplayBuffer, capacity: 2000, alpha: 0.5}
    """
    config = imported(written("x.yaml", text))
    expected = {
        "algorithm.name": "dqn",
        "sampler.rollout_fragment_length": 3,
        "algorithm.target_update_interval": 100,
        "algorithm.train_batch_size": 32,
        "algorithm.buffer_size": 2000,
        "algorithm.prioritized_replay": False,
        "algorithm.epsilon": ((0, 1), (500, 0.02)),
        "model.post_fcnet_hiddens": (32,),
        "optimizer.grad_clip": 40,
    }
    assert_holds(config, expected)
    assert prepare_job(config).plan.notices == ()
    assert re.search("Not carried.*num_atoms.*lambda", Path(OUT).read_text(), re.DOTALL)


def test_sac_is_known_by_its_keys():
    params = {"env": "Pendulum-v1", "twin_q": True, "tau": 0.01, "training_intensity": 64}
    params |= {"policy_model_config": {"fcnet_hiddens": [32], "custom_model": None}}
    params |= {"optimization": {"critic_learning_rate": 1e-3, "actor_learning_rate": 1e-4}}
    config = imported(written("params.json", json.dumps(params)))
    expected = {
        "algorithm.name": "sac",
        "algorithm.tau": 0.01,
        "algorithm.replay_ratio": 64,
        "algorithm.prioritized_replay": True,
        "model.fcnet_hiddens": (32,),
        "model.fcnet_activation": "relu",
        "optimizer.lr": 1e-4,
        "optimizer.critic_lr": 1e-3,
    }
    assert_holds(config, expected)
    assert prepare_job(config).plan.notices == ()


def test_a2c_with_a_policy_for_each_agent():
    text = """x:
      run: A2C
      env: mpe2.simple_spread_v4:parallel_env
      config:
        multiagent:
          policies:
            agent_0: [null, null, null, {gamma: 0.5, model: {fcnet_hiddens: [8]}, horizon: 3}]
            agent_1: null
            agent_2: null
          policies_to_train: [agent_0, agent_1]
          count_steps_by: agent_steps
    """
    job = prepare_job(imported(written("x.yaml", text)))
    first, second, third = job.policies.values()
    assert (first.config.algorithm.gamma, first.config.model.fcnet_hiddens) == (0.5, (8,))
    assert (second.config.algorithm.name, second.config.algorithm.entropy_coeff) == ("a2c", 0.01)
    assert (third.spec.frozen, job.config.count_steps_by) == (True, "agent_steps")
    assert "policies.agent_0.env.horizon" in Path(OUT).read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    "setting",
    [
        {"noisy": True},
        {"num_atoms": 51},
        {"parameter_noise": True},
        {"exploration_config": {"type": "SoftQ"}},
    ],
    ids=str,
)
def test_a_setting_that_changes_what_is_learned_is_refused(setting):
    params = {"run": "DQN", "env": "CartPole-v1", "noisy": False, "num_atoms": 1, "epsilon": 0}
    with pytest.raises(
        rlkit.ConfigError, match=rf"change what is learned.*\n  {next(iter(setting))}"
    ):
        imported(written("params.json", json.dumps(params | setting)), import_strict=True)
    imported(written("params.json", json.dumps(params)), import_strict=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("params", "expected"),
    [
        (
            {"_model_config": "DefaultModelConfig(fcnet_hiddens=[48], use_lstm=True)"},
            {"model.fcnet_hiddens": (48,), "model.use_lstm": True},
        ),
        (
            {"use_gae": False, "lambda": 0.5, "use_kl_loss": False},
            {"algorithm.gae_lambda": 1, "algorithm.kl_coeff": 0},
        ),
        (
            {"model": {"use_lstm": True, "lstm_use_prev_action_reward": True}},
            {"model.lstm_use_prev_action": True, "model.lstm_use_prev_reward": True},
        ),
        (
            {
                "run": "DQN",
                "exploration_fraction": 0.5,
                "schedule_max_timesteps": 1000,
                "grad_norm_clipping": 7,
            },
            {"algorithm.epsilon": ((0, 1), (500, 0.02)), "optimizer.grad_clip": 7},
        ),
        (
            {"Q_model": {"hidden_layer_sizes": [48]}},
            {"algorithm.name": "sac", "model.fcnet_hiddens": (48,)},
        ),
    ],
)
def test_other_spellings_give_the_same_training(params, expected):
    path = written("params.json", json.dumps(params | {"env": "CartPole-v1"}))
    assert_holds(imported(path, import_strict=True), expected)

from functools import partial

import numpy as np
import pytest
from gymnasium import spaces

import rlkit
from rlkit.config.parse import parse_config
from rlkit.job import prepare_job
from rlkit.planning.machine import Machine
from rlkit.planning.text import describe_plan
from rlkit.training.devices import with_sizes
from tests.helpers import collect, keys, learn, loop_for, make_job
from tests.toys import Sampled

VECTOR, IMAGE = spaces.Box(-1, 1, (4,)), spaces.Box(0, 255, (84, 84, 4), np.uint8)
LSTM = {"model.use_lstm": True}


def plan(settings=None, horizon=None, observations=VECTOR, on="cpu", gpu=8e9, **short):
    env = {"env.id": partial(Sampled, observations, spaces.Discrete(2)), "env.horizon": horizon}
    config = parse_config(keys(settings, **short) | env)
    return with_sizes(prepare_job(config, machine=Machine(on, 16 * 10**9, gpu))).plan


@pytest.mark.parametrize(
    ("arguments", "line"),
    [
        ({"workers": 7, "N": 1, "B": 4000}, "7 env copies on 7 workers (3 x 572 + 4 x 571 steps)"),
        (
            {"workers": 32, "N": 3, "B": 5000},
            "96 env copies on 32 workers (8 x 53 + 88 x 52 steps)",
        ),
        ({"B": 1000, "M": 100, "epochs": 30}, "30 epochs of 10 x 100 rows: 300 updates"),
        ({"B": 1000, "M": 128}, "7 x 128 + 1 x 104 rows"),
        ({"B": 1000, "settings": {"algorithm.last_minibatch": "balance"}}, "of 8 x 125 rows"),
        ({"B": 1001, "settings": {"algorithm.last_minibatch": "balance"}}, "1 x 126 + 7 x 125"),
        ({"B": 1000, "settings": {"algorithm.last_minibatch": "drop"}}, "128 rows, 104 left out"),
        ({"B": 300, "settings": {"stop.timesteps_total": 1000}}, "at step 1200 (iteration 4)"),
        ({"B": 1000}, "at step 1000000 (iteration 1000)"),
        ({"B": 1000, "settings": {"stop.iterations": 5000}}, "at step 5000000"),
        ({"settings": {"stop.timesteps_total": None}}, "only when interrupted"),
        ({"mode": "complete_episodes", "B": 100, "N": 4, "horizon": 10}, "100 to 140 steps"),
        ({"mode": "complete_episodes", "B": 100, "N": 4}, "100 to 100000 steps"),
        ({"mode": "complete_episodes", "B": 10_000, "N": 4}, "10000 to 200000 steps"),
        ({"settings": LSTM, "B": 1000, "N": 1, "M": 100}, "of 10 x 5 chunks of 20 steps: 100 upd"),
        ({"settings": LSTM, "B": 100, "N": 4}, "1 x 5 + 1 x 3 chunks of 20 steps, 60 rows of pad"),
        ({"settings": LSTM}, "native code on cpu"),
        ({"observations": IMAGE}, "native code on cpu"),
        ({}, "native code on cpu (the whole step)"),
        ({"on": "cuda"}, "CUDA graphs on cuda, acting by native code"),
        ({"on": "cuda", "N": 4096}, "CUDA graphs on cuda (the whole step"),
        ({"fast_path": False}, "eager torch on cpu (fast_path=false)"),
        ({"settings": {"model.layer_norm": True}}, "native code on cpu"),
    ],
)
def test_what_the_plan_says(arguments, line):
    assert line in describe_plan(plan(**arguments), "Env")


@pytest.mark.parametrize(
    ("settings", "notice"),
    [
        (keys(B=10, N=1, F=200), "sampler.rollout_fragment_length=200 becomes 10"),
        (keys(B=4, M=16), "algorithm.sgd_minibatch_size=16 becomes 4"),
        (keys(B=100, M=128), "algorithm.sgd_minibatch_size=128 becomes 100"),
        ({"env.vectorize": "native"}, "env.vectorize=native becomes Gymnasium's SyncVectorEnv"),
        (keys(LSTM, M=110), "algorithm.sgd_minibatch_size=110 becomes 100: it is whole chunks"),
        (keys(LSTM, M=5), "algorithm.sgd_minibatch_size=5 becomes 20"),
        ({"model.lstm_cell_size": 8}, "model.lstm_cell_size=8 has no effect: model.use_lstm"),
        ({"model.max_seq_len": 8}, "model.max_seq_len=8 has no effect"),
        ({"callback_config": {"x": {}}}, "callback_config.x={} has no effect"),
        ({"algorithm.kl_target": 0.5}, "algorithm.kl_target=0.5 has no effect"),
        ({"optimizer.momentum": 0.9}, "optimizer.momentum=0.9 has no effect: adam"),
        ({"batch_mode.max_batch_size": 9999}, "batch_mode.max_batch_size=9999 has no effect"),
        ({"model.log_std_init": -1}, "model.log_std_init=-1.0 has no effect"),
        ({"optimizer.lr": 0.1, "optimizer.schedule": [[0, 1]]}, "optimizer.lr=0.1 has no effect"),
    ],
)
def test_an_adjustment_is_one_notice_or_a_strict_error(settings, notice):
    (only,) = plan(settings).notices
    assert str(only).startswith(notice)
    with pytest.raises(rlkit.ConfigError, match="strict=true") as refusal:
        plan(settings, strict=True)
    assert notice in str(refusal.value)


def test_of_two_reasons_for_an_idle_key_the_more_basic_is_given():
    (only,) = plan({"optimizer.name": "torch.optim:Adagrad", "optimizer.momentum": 0.9}).notices
    assert only.reason == "torch.optim:Adagrad takes it from optimizer.custom_config"


@pytest.mark.parametrize(("critic", "notices"), [("independent", 1), ("central", 0)])
def test_a_central_critic_has_dense_layers_after_a_custom_encoder(critic, notices):
    settings = {"model.custom_model": "mlp", "model.fcnet_hiddens": [5]}
    job = make_job("tests.teams:Scripted", settings | {"multi_agent.critic": critic})
    assert len(job.plan.notices) == notices


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"B": 1},
        {"settings": LSTM},
        {"B": 1009, "N": 21},
        {"mode": "complete_episodes", "F": 9999},
    ],
)
def test_defaults_and_auto_draw_no_notice(arguments):
    assert plan(strict=True, **arguments).notices == ()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"mode": "complete_episodes", "settings": {"env.vectorize": "native"}}, "=copies"),
        ({"mode": "complete_episodes", "settings": {"batch_mode.max_batch_size": 5}}, "2048 or"),
        ({"B": 10**6, "observations": IMAGE}, r"need 5\d\.\d GB.*train_batch_size=1000000"),
        ({"mode": "complete_episodes", "observations": IMAGE, "N": 8}, r"GB.*env\.horizon"),
        ({"settings": {"model.fcnet_hiddens": [16384] * 8}}, r"Lower model\.fcnet_hiddens"),
        ({"settings": LSTM | {"model.use_attention": True}}, "both true"),
        (
            {"settings": {"model.use_attention": True, "model.attention_memory_inference": 9}},
            "inference=9 differs from model.attention_memory_training=50",
        ),
        ({"workers": 4000, "N": 4000}, "16,000,000 env copies"),
        ({"settings": {"optimizer.schedule": "linear", "stop.patience": 5}}, "length is unknown"),
    ],
)
def test_impossible_plans_are_refused(arguments, message):
    with pytest.raises(rlkit.ConfigError, match=message):
        plan(**arguments)


@pytest.mark.slow
@pytest.mark.parametrize("observations", [VECTOR, IMAGE], ids=["vector", "image"])
def test_the_memory_figure_covers_the_tape_and_the_batch(observations):
    settings = {"model.custom_model": "mlp", "model.custom_model_config": {"hiddens": [1]}}
    with loop_for(partial(Sampled, observations), settings, B=300, M=4, epochs=1) as loop:
        batch = collect(loop)
        learn(loop, batch)
    held = sum(array.nbytes for array in [*batch.values(), *batch.tape.columns.values()])
    assert held <= loop.plan.memory_bytes <= 2 * held


def test_device_memory_is_counted():
    frames = {"observations": IMAGE, "on": "cuda", "device": "cuda"}
    replay = {"settings": {"algorithm.name": "dqn"}, "B": 32, **frames}
    roomy, tight = plan(**replay), plan(**replay, gpu=1e9)
    assert roomy.device_memory_bytes - tight.device_memory_bytes == 100_000 * 84 * 84 * 4
    assert "observations on cuda" in describe_plan(roomy, "")
    assert "observations on the host" in describe_plan(tight, "")
    with pytest.raises(
        rlkit.ConfigError, match=r"on cuda, which has 1.0 GB free for it. Lower algorithm.sgd_mini"
    ):
        plan(**frames, gpu=1e9, B=4096, M=4096)

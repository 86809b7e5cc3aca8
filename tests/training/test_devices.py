"""What a GPU needs of a run, as far as a CPU can show it."""

import gc
import threading
import time
import weakref
from contextlib import closing
from dataclasses import replace
from functools import partial

import pytest
import torch
import torch.distributed as dist
from omegaconf import OmegaConf

import rlkit
from benchmarks.launches import one_batch
from rlkit.checkpoints.run_config import run_config
from rlkit.config.parse import parse_config
from rlkit.envs.builtin.tensor_cartpole import TensorCartPole
from rlkit.execution.cuda_graph import CAPTURING
from rlkit.execution.recorder import Recorder
from rlkit.execution.recording import as_when_recorded
from rlkit.job import prepare_job
from rlkit.learning.group import DistributedLearnerGroup, LearnerLostError
from rlkit.planning.machine import Seat, probe_machine
from rlkit.sweeps.seats import seated
from rlkit.tracking.run_dir import RunDir
from rlkit.tracking.sweep import SweepMember
from rlkit.tracking.sweep_command import SweepCommand
from rlkit.training import devices
from tests.combinations import options_of
from tests.helpers import iterate, keys, learner_of, loop_of, model_of
from tests.toys import Counter

TENSOR = {"env.vectorize": "tensor"}
AS_FOR_A_GPU = replace(probe_machine("cpu"), plans_for_a_gpu=True)
on_any_device = pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
)


def rehearsed(env, options):
    return loop_of(prepare_job(parse_config(options | {"env.id": env}), machine=AS_FOR_A_GPU))


class Flattening(torch.nn.LSTM):
    def flatten_parameters(self):
        """As with cuDNN, the weights move to new memory."""
        for parameter in self.parameters():
            parameter.data = parameter.data.clone()


class Recurrent(torch.nn.Module):
    capturable = True

    def __init__(self, spec):
        super().__init__()
        self.rnn = Flattening(spec.observation_shape[0], 8)

    def forward(self, obs):
        assert self.rnn.training or not torch.is_grad_enabled(), "cuDNN would refuse"
        self.rnn.flatten_parameters()
        self.last = self.rnn(obs[None])[0][0]
        return self.last


@pytest.mark.slow
@on_any_device
def test_a_users_lstm_trains_in_training_mode_and_stays_in_the_flat_buffer(device):
    options = {"model.custom_model": Recurrent, "device": device, "strict": True}
    with loop_of(prepare_job(parse_config(keys(options, B=64, M=16, epochs=2)))) as loop:
        model = model_of(loop)
        weight = model.body.trunk.encoder.rnn.weight_ih_l0
        before = weight.detach().clone()
        for _ in range(3):
            iterate(loop)
        assert learner_of(loop).recorder.replays
    assert weight.untyped_storage().data_ptr() == model.flat.data.data_ptr()
    assert not torch.equal(weight, before)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"algorithm.name": "dqn", "algorithm.num_steps_sampled_before_learning_starts": 0},
        TENSOR | {"env.id": "tensor_cartpole"},
    ],
    ids=["ppo", "dqn", "tensor"],
)
def test_closing_frees_graphs_and_buffers_with_no_collection(options):
    trainer = rlkit.Trainer(None, keys(options, B=64))
    trainer.step()
    loop = trainer._runner.loop
    learner, sampler = learner_of(loop), loop.sampler
    held = [learner.backend, sampler.collectors[0].tape, getattr(learner, "buffer", None)]
    held += [getattr(learner.backend, "_batch", None), sampler.collectors[0].places]
    recorders = learner.recorder, sampler.collectors[0].actor.recorder
    held += [x for each in recorders for step in each.steps for x, *_ in step.replays.values()]
    alive = [weakref.ref(x) for x in held if x is not None]
    assert len(alive) >= 5
    del held
    gc.disable()
    try:
        trainer.close()
        assert [x() for x in alive if x() is not None] == []
    finally:
        gc.enable()
    assert trainer.policy.act([0, 0, 0, 0]) in (0, 1)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ppo", "td3"])
def test_a_finished_run_leaves_no_tensor_to_the_cycle_collector(name):
    options = {"algorithm.name": name, "stop.iterations": 1}
    if name == "td3":
        options |= {"algorithm.num_steps_sampled_before_learning_starts": 0}
        options |= {"algorithm.steps_per_iteration": 8}
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        rlkit.train("Pendulum-v1", keys(options, B=16, N=1))
        gc.collect()
        assert [x.shape for x in gc.garbage if issubclass(type(x), torch.Tensor)] == []
    finally:
        gc.set_debug(0)
        gc.garbage.clear()


def test_no_env_steps_during_a_capture_when_sampling_overlaps():
    class Watchful(Counter):
        def step(self, action):
            if threading.current_thread() is not threading.main_thread():
                is_guarded.append(CAPTURING._is_owned())
            return super().step(action)

    is_guarded = []
    with rehearsed(Watchful, keys({"sampler.overlap": True}, B=16, epochs=2)) as loop:
        for _ in range(3):
            iterate(loop)
        loop.sampler.settle()
    assert is_guarded
    assert all(is_guarded)


class Paying(TensorCartPole):
    pay = 1.0

    def set_pay(self, pay):
        self.pay = pay

    def reset(self, **options):
        self.state = self.state.clone()
        return super().reset(**options)

    def step(self, actions):
        obs, reward, *others = super().step(actions)
        return obs, reward * self.pay, *others


@pytest.mark.slow
@on_any_device
def test_a_recorded_env_follows_a_call_and_a_reset_that_rebinds_its_state(device):
    class Looking:
        capturable = True

        @rlkit.hookimpl
        def on_train_batch(self, batch):
            paid.append(batch["reward"].unique().tolist())

    paid, options = [], TENSOR | {"callbacks": [Looking], "device": device, "strict": True}
    with rlkit.Trainer(Paying, keys(options, B=64, epochs=1)) as trainer:
        sampler = trainer._runner.loop.sampler
        for _ in range(5):
            trainer.step()
        trainer.call("set_pay", 5.25)
        trainer.step()
        sampler.start_again()
        rollout, (collector,) = sampler._rollouts, sampler.collectors
        replays = rollout.recorder.replays
        trainer.step()
        assert rollout.recorder.replays > replays
        assert torch.equal(
            collector.tape.columns["obs"][collector.slots()], rollout.port.envs.state
        )
    assert paid == [[1]] * 5 + [[5.25]] * 2


@pytest.mark.slow
@pytest.mark.parametrize(
    "more",
    [{}, {"auto_defaults": True, "env.normalize_reward": True}, {"model.use_lstm": True}],
    ids=["plain", "defaults", "lstm"],
)
def test_a_rollout_is_one_graph_and_a_batch_is_read_back_five_times_at_most(more):
    options = TENSOR | {"env.id": "tensor_cartpole"} | more
    sizes = ({"B": 64 * n, "N": 64, "M": 64 * n, "L": n, "epochs": n} for n in (3, 5))
    short, long = (one_batch(keys(options, **each)) for each in sizes)
    assert long["graphs"] - short["graphs"] == 2  # the two more updates
    assert 0 < short["reads"] == long["reads"] <= 5


@pytest.fixture
def two_gpus(monkeypatch):
    """Cards of 80 bytes, of which the first has 30 free."""
    monkeypatch.setattr("rlkit.planning.machine._gpu_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda x: (80 if x == "cuda:1" else 30, 80))
    monkeypatch.setattr("rlkit.planning.machine._try_a_kernel", lambda device: None)
    for name in ("memory_reserved", "memory_allocated"):
        monkeypatch.setattr(torch.cuda, name, lambda device: 0)


def test_jobs_share_out_the_gpus_and_are_planned_for_their_share(two_gpus, monkeypatch):
    def placed(device, *seat):
        machine = probe_machine(device, seat=Seat(*seat))
        return machine.device, machine.device_memory_bytes

    assert placed("cuda") == ("cuda", 30)
    assert [placed("cuda", n, 5) for n in range(3)] == [
        ("cuda:0", 26),
        ("cuda:1", 40),
        ("cuda:0", 26),
    ]
    assert placed("cuda:1", 0, 4) == ("cuda:1", 20)
    for name in ("TORCHELASTIC_RUN_ID", "RANK", "LOCAL_RANK"):
        monkeypatch.setenv(name, "1")
    for name in ("WORLD_SIZE", "LOCAL_WORLD_SIZE"):
        monkeypatch.setenv(name, "2")
    assert placed("cuda") == ("cuda:1", 80)


def test_a_job_takes_the_lowest_free_seat(tmp_path):
    command = SweepCommand([], {"seed": "seed=range(3)"})
    member = SweepMember(RunDir(tmp_path), command, 0, ())

    def seat(target, **launcher):
        return seated(
            member, OmegaConf.create({"launcher": {"_target_": target, **launcher}, "sweeper": {}})
        )

    with seat("joblib", n_jobs=8) as first:
        with seat("joblib", n_jobs=8) as second:
            assert (first.seat, second.seat) == ((0, 3), (1, 3))
        with seat("ray", ray={"remote": {"num_gpus": 0.5}}) as third, seat("basic") as alone:
            assert (third.seat, alone.seat) == ((1, 2), None)


class Dawdling(torch.nn.Linear):
    """Slow on one of the two machines."""

    def __init__(self, spec, slow_for_a_gpu):
        super().__init__(spec.observation_shape[0], 4)
        self.is_slow = slow_for_a_gpu == Dawdling.is_for_a_gpu

    def forward(self, obs):
        time.sleep(0.01 * self.is_slow)
        return super().forward(obs)


@pytest.mark.slow
@pytest.mark.parametrize("slow_for_a_gpu", [False, True])
def test_auto_times_both_devices_once_and_a_resume_stays(slow_for_a_gpu, monkeypatch, tmp_path):
    def seconds(env, values, machine):
        timed.append(machine)
        Dawdling.is_for_a_gpu = machine.is_gpu
        return measure(env, values, machine)

    timed, measure, Dawdling.is_for_a_gpu = [], devices._seconds, None
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(devices, "_seconds", seconds)
    monkeypatch.setattr(devices, "probe_machine", lambda *_: AS_FOR_A_GPU)
    options = {"model.custom_model": Dawdling, "device": "auto", "stop.iterations": 1}
    options["model.custom_model_config"] = {"slow_for_a_gpu": slow_for_a_gpu}
    for name in ("first", "second"):
        result = rlkit.train(None, keys(options, B=8, epochs=1), run_dir=name)
        assert "a short iteration took" in result.plan["why_this_device"]
        assert run_config(name).chosen["device"] == ("cpu" if slow_for_a_gpu else "cuda")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "another"))
    resumed = rlkit.train(None, {"resume": "first", "stop.iterations": 2})
    assert (resumed.plan["why_this_device"], len(timed)) == ("as when the run began", 2)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["dqn", "ppo"])
def test_timing_touches_neither_the_env_nor_the_generators(name, monkeypatch, tmp_path):
    class Precious(Counter):
        def step(self, action):
            raise AssertionError("The env was stepped.")

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    options = keys({"env.id": partial(Precious), "device": "auto", "algorithm.name": name}, B=16)
    before = torch.get_rng_state()
    with closing(devices.job_on_the_faster_device(parse_config(options), (), AS_FOR_A_GPU)) as job:
        assert "a short iteration took" in job.plan.why_this_device
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.slow
@pytest.mark.parametrize(
    "fault",
    [
        "CUDA error: out of memory",
        "CUDA error: CUDA-capable device(s) is/are busy or unavailable",
        "CUDA error: no kernel image is available for execution on the device",
    ],
)
def test_auto_takes_the_cpu_beside_a_card_that_cannot_be_used(fault, two_gpus, monkeypatch, capsys):
    def fail(device):
        raise torch.AcceleratorError(f"{fault}\nCUDA kernel errors might be reported later")

    monkeypatch.setattr("rlkit.planning.machine._has_nvidia_driver", lambda: True)
    monkeypatch.setattr("rlkit.planning.machine._try_a_kernel", fail)
    result = rlkit.train(None, keys({"device": "auto", "stop.iterations": 1}, B=8))
    assert result.plan["paths"]["device"] == "cpu"
    assert f"using the CPU, since the GPU cannot be used. {fault}\n" in capsys.readouterr().err
    with pytest.raises(rlkit.ConfigError, match=r"device=cuda cannot be used: .* set device=cpu"):
        rlkit.train(None, keys({"device": "cuda"}))


@pytest.mark.parametrize("when", ["planned", "timed"])
def test_auto_takes_the_cpu_where_the_run_does_not_fit_on_the_card(when, monkeypatch, tmp_path):
    def seconds(env, values, machine):
        if machine.is_gpu and when == "timed":
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return 1.0 if machine.is_gpu else 2.0

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(devices, "_seconds", seconds)
    monkeypatch.setattr(torch.cuda, "get_device_name", str)
    card = replace(
        AS_FOR_A_GPU, device="cuda", device_memory_bytes=30 if when == "planned" else 1e9
    )
    config = parse_config(keys({"device": "auto"}))
    with closing(devices.job_on_the_faster_device(config, (), card)) as job:
        assert (job.plan.paths.device, job.config.chosen["device"]) == ("cpu", "cpu")
        assert job.plan.why_this_device == "the GPU cannot be used"


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        *("ppo, box", "ppo, cnn on frames", "ppo, attention", "ppo, team", "self-play", "dqn"),
        *("td7", "dqn, lstm on frames", "tensor, lstm, a loss", "simulator, sac"),
    ],
)
def test_a_run_trains_beside_another_default_device(name):
    """The meta device stands in for a simulator's CUDA. Whatever is made on it has no values."""
    job = prepare_job(parse_config(options_of(name)))
    with torch.device("meta"), loop_of(job) as loop:
        loop.start()
        assert iterate(loop)["timesteps_total"] > 0
        assert not any(learner.recorder.has_fallen_back for learner in loop.learners.values())


def test_a_capture_takes_the_gradient_formulas_that_were_watched():
    def reads_a_value():
        with torch.profiler.profile() as profile:
            torch.rand(5, requires_grad=True).cumprod(0).sum().backward()
        return "aten::_local_scalar_dense" in {event.name for event in profile.events()}

    assert reads_a_value()
    with as_when_recorded():
        assert not reads_a_value()


@pytest.mark.gpu
def test_a_graph_survives_the_dropping_of_another():
    def product_step():
        x, y = torch.randn(4096, 512, device="cuda"), torch.zeros(512, 512, device="cuda")
        step = recorder(lambda: y.copy_(x.T @ x))
        step(4)
        return step, x, y

    recorder = Recorder("A product", torch.device("cuda"), "cuda_graph", "error")
    step, x, y = product_step()
    product_step()
    gc.collect()
    torch.cuda.empty_cache()
    x.normal_()
    step()
    torch.testing.assert_close(y, x.T @ x)


def test_a_lost_learner_is_noticed_where_only_waiting_has_a_timeout(monkeypatch):
    """As with NCCL without its watchdog, whose synchronous calls return at once."""

    class Work:
        def wait(self):
            raise dist.DistBackendError("Watchdog caught collective operation timeout")

    monkeypatch.setattr(dist, "get_rank", lambda: 0)
    monkeypatch.setattr(dist, "get_world_size", lambda: 2)
    monkeypatch.setattr(dist, "all_reduce", lambda *_, async_op=False: Work() if async_op else None)
    group = DistributedLearnerGroup(None)
    for collective in (group.sum, group.max):
        with group.together(), pytest.raises(LearnerLostError):
            collective(torch.zeros(1))

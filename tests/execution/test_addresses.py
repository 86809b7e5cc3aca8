"""Native code never outlives the memory that it points at, and never hides a signal."""

import multiprocessing
import pickle
import signal
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import resource_tracker
from multiprocessing.reduction import ForkingPickler
from threading import Event

import numpy as np
import pytest
import torch
from torch import nn

import rlkit
from rlkit.execution import addresses
from rlkit.execution.native import program
from rlkit.execution.native.runtime import Governor
from rlkit.execution.recorder import Recorder
from tests.execution.compiled import compiled
from tests.helpers import keys, model_of, weights

MOVES = {
    "shared": torch.Tensor.share_memory_,
    "pickled": ForkingPickler.dumps,
    "grown": lambda x: x.resize_(100_000).resize_(3),
    "storage grown": lambda x: x.untyped_storage().resize_(100_000),
}


def recorded(step, on_fallback="error"):
    return Recorder("Adding", torch.device("cpu"), "native", on_fallback)(step)


@pytest.mark.parametrize("move", MOVES.values(), ids=MOVES)
def test_a_step_follows_a_tensor_that_moves(move):
    total, amount = torch.zeros(3), torch.ones(3)
    step = recorded(lambda: total.add_(amount))
    step(10)
    move(total)
    step(10)
    move(amount)
    amount.fill_(2)
    step(10)
    assert total.tolist() == [40] * 3


def test_a_move_in_another_thread_waits_for_the_replay():
    total = torch.zeros(50_000)
    step = recorded(lambda: total.add_(1))
    step(3)
    with ThreadPoolExecutor() as pool:
        replay = pool.submit(step, 20_000)
        while total[0] == 3:
            pass
        total.share_memory_()
        replay.result()
    step(3)
    assert total.unique().tolist() == [20_006]


def test_a_step_that_waits_for_such_a_move_does_not_hang(monkeypatch):
    monkeypatch.setattr(addresses, "_PATIENCE_S", 0.01)
    total = torch.zeros(3)
    recorded(lambda: total.add_(1))(3)
    with ThreadPoolExecutor() as pool:
        recorded(lambda: pool.submit(total.share_memory_).result(timeout=60).add_(1), "nothing")(3)
    assert total.tolist() == [6] * 3


class KeepsItsInput(nn.Module):
    capturable = True

    def __init__(self, spec):
        super().__init__()
        self.layer = nn.Linear(4, 16)

    def forward(self, obs):
        self.seen = obs.detach()
        return self.layer(obs).tanh()


def weights_after(meddle):
    settings = keys({"model.custom_model": KeepsItsInput, "strict": True}, B=64, M=32, epochs=2)
    with rlkit.Trainer("CartPole-v1", settings) as trainer:
        model = model_of(trainer._runner.loop)
        for _ in range(3):
            trainer.step()
        trainer._runner.loop.collect()  # so that the input which is kept is the actor's
        meddle(model)
        for _ in range(2):
            trainer.step()
        return weights(model)


@pytest.mark.slow
def test_sharing_a_model_changes_nothing_about_its_training():
    def through_a_queue(model):
        queue = multiprocessing.Queue()
        queue.put([model.state_dict(), [x.seen for x in model.modules() if hasattr(x, "seen")]])
        assert queue.get()[1]

    expected = weights_after(lambda model: None)
    for meddle in (nn.Module.share_memory, through_a_queue):
        torch.testing.assert_close(weights_after(meddle), expected, rtol=0, atol=0)


OBSERVATIONS = np.random.default_rng(0).normal(size=(5, 3)).astype(np.float32)


def test_a_policy_that_is_sent_to_another_process_is_a_copy():
    with rlkit.Trainer("Pendulum-v1", keys(B=64, M=32)) as trainer:
        trainer.step()
        then, sent = trainer.policy.act_batch(OBSERVATIONS), ForkingPickler.dumps(trainer.policy)
        trainer.step()
        assert (trainer.policy.act_batch(OBSERVATIONS) != then).all()
    assert (pickle.loads(sent).act_batch(OBSERVATIONS) == then).all()


@pytest.fixture
def pool():
    yield ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    resource_tracker._resource_tracker._stop()  # or later tests would find a child process


@pytest.mark.slow
def test_a_pool_plays_the_policy_while_it_trains(pool):
    with pool, rlkit.Trainer("Pendulum-v1", keys(B=64, M=32)) as trainer:
        for _ in range(3):
            trainer.step()
            there = pool.submit(trainer.policy.act_batch, OBSERVATIONS).result()
            np.testing.assert_allclose(there, trainer.policy.act_batch(OBSERVATIONS), atol=1e-6)


@pytest.fixture
def alarm():
    if not hasattr(signal, "setitimer"):
        pytest.skip("no alarms on this system")

    def set_alarm(error, seconds):
        def ring(number, frame):
            raise error

        signal.signal(signal.SIGALRM, ring)
        signal.setitimer(signal.ITIMER_REAL, seconds)

    before = signal.getsignal(signal.SIGALRM)
    yield set_alarm
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, before)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("error", [KeyboardInterrupt, TimeoutError])
def test_a_signal_during_a_program_raises_its_own_error(alarm, error, threads, monkeypatch):
    monkeypatch.setattr(Governor, "is_parallel", True)
    x, total = torch.randn(300, 300), torch.zeros(300, 300)
    step = compiled(lambda: total.copy_(x @ x + torch.rand(1)), threads=threads)
    for seconds in np.linspace(0.001, 0.004, 5):
        with pytest.raises(error):  # noqa: PT012
            alarm(error, seconds)
            step(10**6)
    torch.manual_seed(0)
    step()
    torch.manual_seed(0)
    torch.testing.assert_close(total, x @ x + torch.rand(1), atol=1e-3, rtol=1e-4)


def test_an_alarm_is_not_taken_for_a_fault_of_the_compiler(alarm, monkeypatch):
    def slowly(*arguments):
        alarm(TimeoutError, 0.001)
        Event().wait(60)

    monkeypatch.setattr(program, "compile_tasks", slowly)
    with pytest.raises(TimeoutError):
        recorded(torch.zeros(3).neg_)(3)

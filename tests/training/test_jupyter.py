"""A Trainer in a real IPython kernel."""

import json
import os
from pathlib import Path

import psutil
import pytest
from jupyter_client.manager import KernelManager

from tests.helpers import ROOT, read_results

pytestmark = pytest.mark.slow

CELL = """
import gymnasium as gym, rlkit, torch

class Pole(gym.Wrapper):
    def __init__(self):
        super().__init__(gym.make("CartPole-v1"))

class Net(torch.nn.Linear):
    def __init__(self, spec):
        super().__init__(4, 8)

trainer = rlkit.Trainer(Pole, {
    "model.custom_model": Net, "algorithm.train_batch_size": 256, "sampler.num_workers": 1,
    "device": "cpu", "tracking.enabled": False, "stop.timesteps_total": 1e9, %s
}, run_dir=%r)
trainer.step()["iteration"]
"""


@pytest.fixture
def kernel(tmp_path):
    manager = KernelManager(transport="ipc", ip=str(tmp_path / "k"))
    manager.start_kernel(env=os.environ | {"PYTHONPATH": str(ROOT), "IPYTHONDIR": str(tmp_path)})
    client = manager.client()
    client.start_channels()
    client.wait_for_ready(120)

    def run(code, on_message=lambda messages: None):
        messages = []

        def note(message):
            messages.append(message)
            on_message(messages)

        reply = client.execute_interactive(code, output_hook=note, timeout=240)
        return reply["content"], messages

    run.manager = manager
    yield run
    client.stop_channels()
    manager.shutdown_kernel(now=True)


def of_kind(messages, kind):
    return [message["content"] for message in messages if message["msg_type"] == kind]


def value_of(outcome):
    reply, messages = outcome
    assert reply["status"] == "ok", "\n".join(reply["traceback"])
    return json.loads(of_kind(messages, "execute_result")[0]["data"]["text/plain"])


def test_a_live_bar_an_interrupt_and_cells_that_are_run_twice(kernel):
    assert [value_of(kernel(CELL % ("", None))) for _ in range(2)] == [1, 1]
    assert len(psutil.Process(kernel.manager.provisioner.pid).children()) == 1
    earlier, later = sorted(Path("outputs").glob("*/*"))
    assert json.loads((earlier / "run.json").read_text())["status"] == "KILLED"

    def interrupt_at_the_third_drawing(messages):
        if len(of_kind(messages, "update_display_data")) == 3 and not interrupted:
            interrupted.append(kernel.manager.interrupt_kernel())

    interrupted = []
    reply, messages = kernel("trainer.fit()", interrupt_at_the_third_drawing)
    assert reply["ename"] == "Interrupted"
    (bar,), drawings = of_kind(messages, "display_data"), of_kind(messages, "update_display_data")
    assert {each["transient"]["display_id"] for each in drawings} == {
        bar["transient"]["display_id"]
    }
    pictures = [each["data"]["text/html"] for each in drawings]
    assert len(set(pictures)) >= 3
    assert all("<progress value=" in html and "steps/s" in html for html in pictures)

    done = len(read_results(later))
    assert value_of(kernel('trainer.step()["iteration"]')) == done + 1
    assert value_of(kernel('trainer.evaluate()["evaluation/episodes"]')) == 10

    resuming = CELL % ('"auto_resume": True', "run")
    assert [value_of(kernel(resuming)) for _ in range(2)] == [1, 2]

"""The TensorBoard callback."""

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import rlkit
from tests.helpers import keys
from tests.toys import Sampled

SMALL = keys(B=60, M=24, N=4, epochs=2, L=4)


def test_tensorboard_has_every_metric_once_after_a_resume():
    settings = SMALL | {"callbacks": ["tensorboard"], "stop.iterations": 2}
    run_dir = rlkit.train(Sampled, settings | {"checkpoints.every_iterations": 1}).run_dir
    (run_dir / "checkpoints/iteration_000002.pt").unlink()
    (run_dir / "checkpoints/best.pt").unlink()
    history = rlkit.train(None, {"resume": run_dir, "stop.iterations": 3}).history
    events = EventAccumulator(str(run_dir / "tensorboard")).Reload()
    assert set(events.Tags()["scalars"]) == set(history[-1])
    logged = [(event.step, event.value) for event in events.Scalars("loss/value")]
    assert logged == [(row["timesteps_total"], pytest.approx(row["loss/value"])) for row in history]

"""A large replay buffer is saved in blocks, which checkpoints share."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

import rlkit
from rlkit.atomic import DiskError
from rlkit.checkpoints import blocks
from rlkit.data import blocked
from tests.helpers import keys
from tests.toys import Sampled

ROW_BYTES, ROWS = 400, 2000
ENV = partial(Sampled, spaces.Box(-1, 1, (ROW_BYTES // 4,)))
OPTIONS = keys(
    {
        "algorithm.name": "dqn",
        "algorithm.buffer_size": ROWS,
        "algorithm.steps_per_iteration": 100,
        "algorithm.prioritized_replay": True,
        "algorithm.num_steps_sampled_before_learning_starts": 50,
        "model.fcnet_hiddens": [2],
        "checkpoints.every_iterations": 1,
    },
    B=4,
    N=4,
    F=5,
)


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(blocked, "BLOCK_BYTES", 1500)


def contents(trainer):
    buffer = trainer._runner.loop.learners["default"].buffer
    return {name: x.copy() for name, x in buffer.tape.columns.items()} | {
        "tree": buffer._tree.leaves.copy()
    }


def on_disk(run="run"):
    return {path.name: path.stat().st_size for path in Path(run, "checkpoints/replay").iterdir()}


@pytest.mark.slow
def test_a_save_writes_what_is_new_and_the_disk_holds_about_one_buffer():
    with rlkit.Trainer(ENV, OPTIONS, run_dir="run") as trainer:
        for _ in range(45):  # twice round the ring
            trainer.step()
        before = on_disk()
        trainer.step()
        saved = contents(trainer)
    written = sum(size for name, size in on_disk().items() if name not in before)
    assert written < 0.15 * ROWS * ROW_BYTES
    assert ROWS * ROW_BYTES < sum(on_disk().values()) < 1.5 * ROWS * ROW_BYTES
    for run_dir in ("fork", "run"):
        with rlkit.Trainer(ENV, {"resume": "run"}, run_dir=run_dir) as trainer:
            np.testing.assert_equal(contents(trainer), saved)
            trainer.step()
            after = contents(trainer)
        with rlkit.Trainer(ENV, {"resume": run_dir}) as trainer:
            np.testing.assert_equal(contents(trainer), after)


@pytest.mark.slow
def test_a_kept_checkpoint_and_one_before_a_failed_save_keep_their_buffers(monkeypatch):
    with rlkit.Trainer(ENV, OPTIONS, run_dir="run") as trainer:
        trainer.step()
        trainer.save()
        kept = contents(trainer)
        for _ in range(25):
            trainer.step()
        latest, write, room = contents(trainer), blocks.write_atomically, [None] * 5

        def write_until_the_disk_is_full(path, content):
            if not room:
                raise DiskError(path, OSError(28, "No space left on device"))
            write(path, room.pop() or content)

        monkeypatch.setattr(blocks, "write_atomically", write_until_the_disk_is_full)
        with pytest.raises(DiskError):
            trainer.step()
    for expected in (latest, kept):
        with rlkit.Trainer(ENV, {"resume": "run"}) as trainer:
            np.testing.assert_equal(contents(trainer), expected)
        for path in sorted(Path("run/checkpoints").glob("iteration*"))[1:]:
            path.unlink()


def test_a_policy_loads_without_the_buffer_and_a_resume_names_a_damaged_block():
    rlkit.train(ENV, OPTIONS | {"stop.iterations": 1}, run_dir="run")
    block = next(Path("run/checkpoints/replay").iterdir())
    block.write_bytes(block.read_bytes()[:-4] + b"lost")
    with pytest.raises(rlkit.ConfigError, match=f"{block.name}.*missing or damaged"):
        rlkit.train(ENV, {"resume": "run", "stop.iterations": 2})
    for path in Path("run/checkpoints/replay").iterdir():
        path.unlink()
    assert rlkit.load_policy("run").act(np.zeros(100)) in range(3)


@pytest.mark.slow
def test_a_resume_goes_back_to_the_newest_checkpoint_whose_buffer_is_whole(capsys):
    with rlkit.Trainer(ENV, OPTIONS, run_dir="run") as trainer:
        trainer.step()
        whole, older_blocks = contents(trainer), on_disk()
    rlkit.train(ENV, {"resume": "run", "stop.iterations": 2})
    block = Path("run/checkpoints/replay", min(on_disk().keys() - older_blocks))
    block.write_bytes(block.read_bytes()[:-4] + b"lost")
    with rlkit.Trainer(ENV, {"resume": "run"}) as trainer:
        np.testing.assert_equal(contents(trainer), whole)
        assert trainer.step()["iteration"] == 2
        again = contents(trainer)
    assert f"{block.name}, a part of the replay buffer" in capsys.readouterr().err
    with rlkit.Trainer(ENV, {"resume": "run"}) as trainer:  # the same block was made anew
        np.testing.assert_equal(contents(trainer), again)

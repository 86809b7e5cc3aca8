"""Checks that a checkpoint holds all that training depends on."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from rlkit.checkpoints.blocks import with_blocks_opened
from rlkit.checkpoints.format import write_checkpoint
from rlkit.errors import TrainingError
from rlkit.planning.budget import Progress
from rlkit.seeding import seed_globals
from rlkit.testing.bench import Bench, all_weights
from rlkit.tracking.run_dir import REPLAY_BLOCKS
from rlkit.training.arguments import Overrides
from rlkit.training.loop import TrainingLoop


def check_checkpoint_round_trip(
    env: Any = None,
    overrides: Overrides = (),
    *,
    experiment: str | None = None,
    config_dir: str | Path | None = None,
    iterations: int = 3,
) -> None:
    """Check that a run which is saved and resumed trains on like one that never stopped.

    Both start new episodes at that point, since a checkpoint holds none.
    """
    bench = Bench(env, overrides, experiment, config_dir).without_overlap()
    directory = TemporaryDirectory()
    file = Path(directory.name, "checkpoint.pt")
    with bench.loop() as loop:
        for _ in range(iterations):
            loop.iterate()
        try:
            write_checkpoint(file, loop.state_dict())
        except TrainingError as error:
            raise AssertionError(str(error)) from None
        saved = all_weights(loop)
        loop.sampler.start_again()
        unbroken = _trained_on(loop)

    def resume() -> tuple[torch.Tensor, torch.Tensor]:
        state = with_blocks_opened(
            torch.load(file, weights_only=True), file.with_name(REPLAY_BLOCKS)
        )
        with bench.loop(Progress(**state["progress"])) as loop:
            loop.load_state_dict(state)
            return all_weights(loop), _trained_on(loop)

    with directory:
        loaded, resumed = resume()
        is_repeatable = torch.equal(unbroken, resumed) or torch.equal(resumed, resume()[1])
    if not torch.equal(saved, loaded):
        raise AssertionError("The weights that were loaded are not those that were saved.")
    if not torch.equal(unbroken, resumed):
        if not is_repeatable:
            raise AssertionError("Nothing can be compared: two resumed runs differ. Seed the env.")
        raise AssertionError(
            f"An iteration after resuming, the weights are {(unbroken - resumed).norm():.2g} from "
            "those of the run that went on. Something that changes in training is not saved: give "
            "its owner state_dict and load_state_dict, or make it a buffer of the model."
        )


def _trained_on(loop: TrainingLoop) -> torch.Tensor:
    seed_globals(0)
    loop.iterate()
    return all_weights(loop)

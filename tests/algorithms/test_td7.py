"""What TD7 reads, and what it refuses."""

from functools import partial

import pytest
import torch
from gymnasium import spaces
from gymnasium.wrappers import FrameStackObservation

import rlkit
from tests.helpers import iterate, loop_for, make_job, model_of, weights
from tests.items import NUMBER, Everything
from tests.toys import Sampled

TD7 = {"algorithm.name": "td7", "model.custom_model": "td7", "fast_path": False}
TD7 |= {"model.custom_model_config": {"width": 4}, "algorithm.embedding_interval": 2}
TD7 |= {
    "algorithm.num_steps_sampled_before_learning_starts": 8,
    "algorithm.steps_per_iteration": 24,
}


def steered():
    return Sampled(spaces.Box(-1, 1, (3,)), NUMBER)


def stacked():
    return FrameStackObservation(steered(), 2, padding_type="zero")


def test_a_frame_stack_trains_as_gymnasiums_wrapper_does():
    ends = []
    for env, frames in ((steered, 2), (stacked, 1)):
        with loop_for(env, TD7 | {"model.frame_stack": frames}, B=8, N=2) as loop:
            assert iterate(loop)["batch/updates"] > 4
            ends.append(weights(model_of(loop).body))
    torch.testing.assert_close(*ends)


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (steered, {"model.memory": "gru"}, "takes no memory"),
        (partial(Everything, NUMBER), {}, "no Sequence, Graph or text"),
    ],
)
def test_the_plan_refuses_what_it_cannot_embed(env, settings, message):
    with pytest.raises(rlkit.ConfigError, match=message):
        make_job(env, TD7 | settings)

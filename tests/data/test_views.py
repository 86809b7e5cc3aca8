from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

import rlkit
from rlkit import View
from tests.helpers import collect, iterate, keys, learn, learner_of, loop_for
from tests.toys import Counter, Ledger, Sampled, batched

SHIFTS = [-1, 1, -7, 2, range(-3, 1), range(-2, 3)]


class Viewer:
    def __init__(self):
        self.views = {
            f"{c}{i}": View(c, s) for c in ("obs", "reward") for i, s in enumerate(SHIFTS)
        }


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("mode", ["truncate_episodes", "complete_episodes", "native"])
@settings(max_examples=20)
@given(
    size=st.integers(1, 40),
    copies=st.integers(1, 4),
    fragment=st.integers(1, 9),
    lengths=st.lists(st.integers(1, 25), min_size=1, max_size=3),
)
def test_a_view_is_true_inside_the_episode_and_zero_outside(mode, size, copies, fragment, lengths):
    ledger, extra = Ledger(lengths), {"callbacks": [f"{__name__}:Viewer"]}
    extra |= {"env.vectorize": "native"} if mode == "native" else {"batch_mode.name": mode}
    env = batched(ledger.make) if mode == "native" else ledger.make

    def truth(column, copy, step, shift):
        other, taken = step + shift, set(ledger.steps)
        between = {(copy, number) for number in range(min(step, other), max(step, other))}
        # The observation of the step about to be taken is known, and its reward is not.
        known = (copy, other) in taken or (column == "obs" and (copy, other - 1) in taken)
        if not known or between & ledger.ends:
            return [0, 0] if column == "obs" else 0, False
        return [copy, other] if column == "obs" else Ledger.reward(copy, other), True

    with loop_for(env, extra, B=size, N=copies, F=fragment) as loop:
        for _ in range(4):
            batch = collect(loop)
            for name, view in Viewer().views.items():
                for row, (copy, step) in enumerate(batch["obs"].astype(int).tolist()):
                    expected = [truth(view.column, copy, step, s) for s in np.ravel(view.shift)]
                    values, known = zip(*expected, strict=True)
                    assert batch[name][row].ravel().tolist() == np.ravel(values).tolist()
                    assert batch[f"{name}_mask"][row].ravel().tolist() == list(known)


class Recorder(torch.nn.Module):
    def __init__(self, spec, seen):
        super().__init__()
        self.seen = seen

    def forward(self, obs):
        self.seen.append((torch.is_grad_enabled(), obs))
        return obs.flatten(1)


def stacking(seen, frames):
    custom = {"custom_model": f"{__name__}:Recorder", "custom_model_config": {"seen": seen}}
    model = custom | {"frame_stack": frames, "vf_share_layers": True}
    return {"model": model, "algorithm.shuffle_sequences": False}


def test_frames_are_stacked_alike_for_acting_bootstrapping_and_training():
    seen = []
    with rlkit.Trainer(
        partial(Counter, 5, "truncated"), keys(stacking(seen, 3), N=1, B=4, epochs=1)
    ) as trainer:
        trainer.step()
        seen.clear()
        trainer.step()
    acted = [[2, 3, 4], [0, 0, 0], [0, 0, 1], [0, 1, 2]]
    bootstrapped = [[3, 4, 5], [1, 2, 3]]
    assert [row for grad, obs in seen if not grad for row in obs.tolist()] == acted + bootstrapped
    assert [row for grad, obs in seen if grad for row in obs.tolist()] == acted


def test_stacked_images_are_stored_once_and_are_zero_before_the_episode():
    seen, env = [], partial(Sampled, spaces.Box(0, 255, (9, 8, 3), np.uint8))
    with loop_for(env, stacking(seen, 4) | {"env.normalize_obs": True}, N=1, B=99) as loop:
        iterate(loop)
        batch = collect(loop)
        learn(loop, batch)
        data = learner_of(loop)._data(batch, [])
    assert data.lookups["frames"].source is batch.tape.columns["obs"]
    assert batch.tape.columns["obs"].nbytes == (99 + 12) * 9 * 8 * 3  # history, and room to end
    frames = seen[-1][1]
    assert frames.shape == (99, 12, 9, 8)
    assert (frames[:, :9].flatten(1) == 0).all(1).tolist() == (batch["age"] == 0).tolist()


@pytest.mark.parametrize(
    ("view", "known"),
    [
        (View("obs"), True),
        (View("obs", range(-3, 1)), True),
        (View("reward", -1), True),
        (View("obs", 1), False),
        (View("action"), False),
        (View("reward", range(-2, 1)), False),
    ],
)
def test_whether_a_view_is_known_when_acting_is_inferred(view, known):
    assert view.known_when_acting == known


def test_a_view_of_no_column_is_named(monkeypatch):
    monkeypatch.setattr(Viewer, "__init__", lambda self: setattr(self, "views", {"r": View("rew")}))
    with (
        pytest.raises(rlkit.ConfigError, match=r"Viewer.*'r' is of 'rew'.*Did you mean reward"),
        loop_for(None, {"callbacks": [f"{__name__}:Viewer"]}),
    ):
        pass

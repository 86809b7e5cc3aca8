"""Atari games, through ale-py."""

import pytest

import rlkit
from tests.helpers import collect, loop_for, make_job

NATIVE = {"env.vectorize": "native"}


def test_ataris_preprocessing_wrapper_has_what_it_needs():
    pytest.importorskip("ale_py")
    settings = {"env.kwargs": {"frameskip": 1}, "env.wrappers": ["AtariPreprocessing"]}
    assert make_job("ale_py:ALE/Pong-v5", settings).env.observation_space.shape == (84, 84)


def notices(env, settings=None):
    return "\n".join(map(str, make_job(env, settings).plan.notices))


@pytest.mark.slow
def test_atari():
    pytest.importorskip("ale_py")
    game = "ale_py:ALE/SpaceInvaders-v5"
    assert "not the env's score" in notices(game, NATIVE)
    assert "whole games" in notices(game, NATIVE | {"env.kwargs": {"episodic_life": True}})
    with pytest.raises(rlkit.ConfigError, match="batch_size makes the pool"):
        make_job(game, NATIVE | {"env.kwargs": {"batch_size": 2}})

    kwargs = {"autoreset_mode": "SameStep", "max_num_frames_per_episode": 1000}
    settings = NATIVE | {"env.kwargs": kwargs | {"reward_clipping": False}}
    assert not notices(game, settings)
    episodes = []

    def on_episode_end(episode):
        episodes.append(episode.total_reward)

    with loop_for(game, settings | {"callbacks": [on_episode_end]}, B=300, N=1) as loop:
        collect(loop)
    assert episodes[0] >= 5
    assert episodes[0] % 5 == 0  # as all of its scores are

"""Minari datasets that are not as regular as the published ones."""

import json
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

from tests.logs.test_episodes import refused
from tests.logs.test_reading import logs_at

minari = pytest.importorskip("minari")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
NAME, WIDE = "own/test-v0", spaces.Box(-np.inf, np.inf, (1,), np.float64)


@pytest.fixture(autouse=True)
def datasets_here(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))


def save(space=WIDE, **changes):
    steps = {"observations": np.ones((3, 1)), "actions": [0, 1], "rewards": [1, 2]}
    steps |= {"terminations": [False, False], "truncations": [False, True]}
    episode = minari.data_collector.EpisodeBuffer(**steps | changes)
    minari.create_dataset_from_buffers(
        NAME, [episode], observation_space=space, action_space=spaces.Discrete(2)
    )


def test_large_values_keep_their_last_digits():
    save(observations=1.7e9 + np.arange(3.0)[:, None])
    assert (logs_at(NAME).obs[:, 0] - 1.7e9).tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"space": spaces.Text(5), "observations": ["a", "b", "c"]}, "observation is Text"),
        ({"observations": np.ones((2, 1))}, "episode 0 does not fit"),
        ({"observations": np.array([[1], [1], [np.nan]])}, "episode 0 holds a NaN"),
        ({"actions": [0]}, "episode 0 does not fit"),
        ({"actions": [0, 2]}, r"not in Discrete\(2\)"),
        ({"terminations": [True, False]}, "ends at step 1 of 2, and goes on"),
    ],
)
def test_an_irregular_episode_is_named(changes, message):
    save(**changes)
    refused(message, NAME)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"observation_space": None}, "does not state its spaces"),
        ({"action_space": '{"type": "Graph"}'}, "cannot be read as a Minari dataset.*Graph"),
        ({"total_episodes": 2}, "cannot be read as a Minari dataset"),
        ({"total_steps": 1}, "more steps than its metadata.json says"),
    ],
)
def test_irregular_metadata_is_named(changes, message):
    save()
    path = Path(NAME, "data/metadata.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    refused(message, NAME)

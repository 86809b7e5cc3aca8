from importlib.util import find_spec

import pytest
import torch

import rlkit

QUIET = {"device": "cpu", "quiet": True, "tracking.enabled": False, "stop.iterations": 2}
SMALL = {
    "sampler.num_envs_per_worker": 4,
    "algorithm.train_batch_size": 32,
    "algorithm.sgd_minibatch_size": 8,
}
each_experiment = pytest.mark.parametrize("experiment", ["mjlab_cartpole", "mjlab_go1"])


@pytest.fixture(autouse=True)
def in_an_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Still:
    """The groups and the protocol of an mjlab task, with no physics."""

    num_actions = 1

    def __init__(self, num_envs, device, task):
        self.num_envs, self.device = num_envs, device

    def get_observations(self):
        return {"actor": torch.ones(self.num_envs, 2), "critic": torch.ones(self.num_envs, 3)}

    def step(self, actions):
        return self.get_observations(), -actions[:, 0].square(), torch.zeros(self.num_envs), {}


@each_experiment
def test_the_recipe_needs_no_adjustment_and_runs_as_graphs(experiment):
    options = SMALL | {"strict": True}
    assert rlkit.testing.check_capturable(Still, options, experiment=experiment).replays


@pytest.mark.skipif(find_spec("mjlab") is None, reason="mjlab is not installed")
@each_experiment
def test_the_real_task_trains(experiment):
    result = rlkit.train(None, QUIET | SMALL, experiment=experiment)
    assert result.plan["paths"]["on_device"]
    assert result.metrics["batch/realized"] == 32
    assert result.metrics["batch/logp_error"] < 1e-4


@pytest.mark.skipif(find_spec("mjlab") is not None, reason="mjlab is installed")
def test_without_mjlab_the_error_says_how_to_get_it():
    with pytest.raises(rlkit.ConfigError, match=r"pip install .*plugins/mjlab\[simulator\]"):
        rlkit.train(None, QUIET, experiment="mjlab_cartpole")

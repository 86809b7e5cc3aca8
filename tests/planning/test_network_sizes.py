"""What the plan says of a network, against the one that is built."""

from functools import partial

import pytest

from tests.combinations import COMBINATIONS, MIXED, options_of
from tests.helpers import fresh_model, make_job
from tests.toys import Sampled


@pytest.mark.parametrize("name", COMBINATIONS)
def test_the_plan_counts_the_parameters_that_are_built(name):
    job = make_job(None, options_of(name))
    planned = job.trained_policies[0].plan.network.parameters
    built = sum(parameter.numel() for parameter in fresh_model(job).parameters())
    has_a_plugin = COMBINATIONS[name].keys() & {"model.custom_model", "model.distribution"}
    assert planned == (None if has_a_plugin else built)


def test_the_layers_in_the_plan():
    settings = {"model.use_lstm": True, "model.vf_share_layers": True, "model.fcnet_hiddens": [7]}
    network = make_job(partial(Sampled, MIXED), settings).trained_policies[0].plan.network
    assert str(network).startswith("policy 2x8x8 + 3 + 2 > conv 16 > 7 > lstm ")

import pytest
import torch

import rlkit
from tests.helpers import fresh_model, keys, make_job


def unflattened(spec):
    return torch.nn.Unflatten(1, (2, 2))


class Noisy(torch.nn.Module):
    def __init__(self, spec, scale=100):
        super().__init__()
        self.scale = scale

    def forward(self, obs):
        return obs + self.scale * torch.randn_like(obs)


def custom(name, **options):
    return {"model.custom_model": f"{__name__}:{name}", "model.custom_model_config": options}


def test_weights_start_orthogonal():
    model = fresh_model(make_job())
    for layer, gain in [
        (model.body.trunk.encoder.layers[1], 2**0.5),
        (model.body.value_trunk.encoder.layers[0], 2**0.5),
        (model.body.policy_head, 0.01),
        (model.body.value_head, 1),
    ]:
        assert torch.linalg.svdvals(layer.weight.data).numpy() == pytest.approx(gain, rel=1e-4)
        assert not layer.bias.any()


def test_a_wrong_output_shape_is_named():
    with pytest.raises(
        rlkit.ConfigError, match=r"unflattened, given 3 rows, .* features as .*\[3, 2, 2\]"
    ):
        fresh_model(make_job(None, custom("unflattened")))


def test_a_misspelt_model_option_gets_a_suggestion():
    with pytest.raises(rlkit.ConfigError, match=r"custom_model_config\.scal: .*mean scale\?"):
        fresh_model(make_job(None, custom("Noisy", scal=1)))


def test_a_model_that_does_not_repeat_itself_is_refused():
    with pytest.raises(rlkit.ConfigError, match=r"Noisy .* draws random numbers"):
        rlkit.train(None, keys(custom("Noisy"), B=64))

from functools import partial

import numpy as np
import pytest
import torch
from torch import distributions

from rlkit.models.beta import Beta
from rlkit.models.distributions import Categorical, Gaussian, Product


def reference(kind, params):
    if kind is Categorical:
        return distributions.Categorical(logits=params)
    return distributions.Independent(distributions.Normal(params[:, :2], params[:, 2:].exp()), 1)


@pytest.mark.parametrize("kind", [Categorical, Gaussian])
def test_against_torch_distributions(kind):
    torch.manual_seed(0)
    p, q = torch.randn(2, 50, 4)
    ours, theirs = kind(p), reference(kind, p)
    action = theirs.sample()
    torch.testing.assert_close(ours.log_prob(action), theirs.log_prob(action))
    torch.testing.assert_close(ours.entropy(), theirs.entropy())
    torch.testing.assert_close(ours.mode(), theirs.mode)
    torch.testing.assert_close(
        ours.kl(kind(q)), distributions.kl_divergence(theirs, reference(kind, q))
    )


def draw(kind, params, count=40_000):
    return kind(params.expand(count, -1)).sample(np.random.default_rng(0))


def test_categorical_samples_have_the_stated_frequencies():
    counts = draw(Categorical, torch.tensor([0.1, 0.6, 0.3]).log()).bincount()
    assert (counts / counts.sum()).tolist() == pytest.approx([0.1, 0.6, 0.3], abs=0.01)


def test_gaussian_samples_have_the_stated_moments():
    samples = draw(Gaussian, torch.tensor([3.0, np.log(0.5)], dtype=torch.float32))
    assert (samples.mean().item(), samples.std().item()) == pytest.approx((3, 0.5), abs=0.01)


def test_a_product_adds_up_its_parts():
    torch.manual_seed(0)
    p, q = torch.randn(2, 50, 9)

    def parts(params):
        choices = [reference(Categorical, params[:, :2]), reference(Categorical, params[:, 2:5])]
        return [*choices, reference(Gaussian, params[:, 5:])]

    ours = Product((2, 3), p)
    action = ours.sample(np.random.default_rng(0))
    pieces = action[:, 0], action[:, 1], action[:, 2:]
    log_probs = [part.log_prob(piece) for part, piece in zip(parts(p), pieces, strict=True)]
    torch.testing.assert_close(ours.log_prob(action), sum(log_probs))
    torch.testing.assert_close(ours.entropy(), sum(part.entropy() for part in parts(p)))
    divergences = map(distributions.kl_divergence, parts(p), parts(q))
    torch.testing.assert_close(ours.kl(Product((2, 3), q)), sum(divergences))


def test_the_beta_equals_torchs_on_a_doubled_range():
    torch.manual_seed(0)
    ours, other = Beta(3 * torch.randn(50, 4)), Beta(torch.randn(50, 4))
    theirs, their_other = (
        torch.distributions.Beta(x.a.double(), x.b.double()) for x in (ours, other)
    )
    action, close = 1.9 * torch.rand(50, 2) - 0.95, partial(pytest.approx, abs=1e-4)
    assert ours.log_prob(action) == close((theirs.log_prob((action + 1) / 2) - np.log(2)).sum(1))
    assert ours.entropy() == close((theirs.entropy() + np.log(2)).sum(1))
    assert ours.kl(other) == close(torch.distributions.kl_divergence(theirs, their_other).sum(1))
    assert ours.mode() == pytest.approx(2 * theirs.mode - 1, abs=1e-3)
    many = Beta(torch.tensor([[3.0, -1.0]]).expand(20_000, 2))
    moments = torch.distributions.Beta(many.a[0, 0], many.b[0, 0])
    for sample in (many.sample(np.random.default_rng(0)), many.sample_on_device()):
        expected = 2 * moments.mean.item() - 1, 2 * moments.stddev.item()
        assert (float(sample.mean()), float(sample.std())) == pytest.approx(expected, abs=0.01)

"""What the plan says of `precision` on a CPU."""

from contextlib import closing

import pytest

from rlkit.config.compose import compose_config
from rlkit.job import prepare_job
from rlkit.planning.text import backend_lines
from rlkit.training.devices import with_sizes


@pytest.mark.parametrize(
    ("has_instructions", "overrides", "advice"),
    [
        (True, "model.fcnet_hiddens=[512,512]", "precision=bf16 may be faster"),
        (True, "model.fcnet_hiddens=[64,64]", None),
        (True, "model.fcnet_hiddens=[512,512] precision=bf16", None),
        (False, "model.fcnet_hiddens=[512,512]", None),
        (False, "precision=bf16", "precision=float32 would be faster"),
    ],
)
def test_the_plan_says_when_another_precision_would_help(
    has_instructions, overrides, advice, monkeypatch
):
    monkeypatch.setattr("rlkit.planning.paths.multiplies_bf16", lambda: has_instructions)
    with closing(prepare_job(compose_config(["device=cpu", *overrides.split()]))) as job:
        text = backend_lines(with_sizes(job).plan)
    assert advice in text if advice else "precision" not in text

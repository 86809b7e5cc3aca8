"""Plugins, found through real entry points."""

import sys
import textwrap

import pytest

import rlkit
from tests.helpers import iterate, keys, make_job, trainer_for

GOOD = """
    import numpy as np, torch, rlkit

    def tiny(spec, width=3):
        return torch.nn.Linear(spec.observation_shape[0], width)

    def sevens(batch, gamma, gae_lambda):
        return np.zeros_like(batch["reward"]), batch["value"] + 7

    @rlkit.hookimpl
    def register_models(register):
        register("tiny", tiny)

    @rlkit.hookimpl
    def register_advantage_estimators(register):
        register("sevens", sevens)
        register("short", lambda batch, gamma, gae_lambda: (np.zeros(1), np.zeros(1)))
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Lay a package out as pip would."""
    names = []

    def install(name, source):
        names.append(name)
        (tmp_path / f"{name}.py").write_text(textwrap.dedent(source))
        metadata = tmp_path / f"{name}-1.0.dist-info"
        metadata.mkdir()
        (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        (metadata / "entry_points.txt").write_text(f"[rlkit]\n{name} = {name}\n")
        monkeypatch.syspath_prepend(tmp_path)

    yield install
    for name in names:
        sys.modules.pop(name, None)


def test_a_plugins_model_takes_the_torch_path(install):
    install("good", GOOD)
    settings = {"model.custom_model": "tiny", "model.custom_model_config": {"width": 5}}
    with trainer_for(None, settings, B=32) as trainer:
        assert iterate(trainer)["batch/realized"] == 32
    assert (trainer.plan.paths.learner, trainer.model.policy_head.in_features) == ("torch", 5)


def test_a_plugins_estimator_reaches_the_kernel(install):
    install("good", GOOD)
    with trainer_for(None, {"algorithm.advantage_estimator": "sevens"}, B=32, epochs=1) as trainer:
        assert iterate(trainer)["loss/value"] == pytest.approx(49)
    assert trainer.plan.paths.learner == "kernel"


def test_an_estimator_of_the_wrong_length_is_named(install):
    install("good", GOOD)
    with pytest.raises(rlkit.TrainingError, match=r"estimator=short .* shape \(32,\)"):
        rlkit.train(None, keys({"algorithm.advantage_estimator": "short"}, B=32))


def test_a_name_clash_names_both_plugins_and_stops_only_its_users(install):
    install("good", GOOD)
    install("twin", GOOD)
    make_job()
    with pytest.raises(rlkit.ConfigError, match="both good and twin"):
        make_job(None, {"model.custom_model": "tiny"})


@pytest.mark.parametrize(
    ("source", "why"),
    [
        ("import no_such_dependency", "no_such_dependency"),
        (GOOD.replace("register_models", "register_model"), "register_model"),
    ],
    ids=["import error", "misspelt hook"],
)
def test_a_broken_plugin_is_named_and_stops_only_its_users(install, capsys, source, why):
    install("broken", source)
    rlkit.train(None, keys({"stop.iterations": 1}, B=8))
    assert "plugin broken failed to load" in capsys.readouterr().err
    with pytest.raises(rlkit.ConfigError, match=f"Plugin broken failed to load: .*{why}"):
        make_job(None, {"model.custom_model": "tiny"})

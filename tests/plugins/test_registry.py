"""Plugins, found through real entry points."""

import sys
import textwrap

import pytest

import rlkit
from tests.helpers import cli, iterate, keys, loop_for, make_job, model_of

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


def test_a_plugins_model_is_compiled_with_no_declaration(install):
    install("good", GOOD)
    settings = {"model.custom_model": "tiny", "model.custom_model_config": {"width": 5}}
    with loop_for(None, settings, B=32) as loop:
        assert iterate(loop)["batch/realized"] == 32
    assert (loop.plan.paths.learner, model_of(loop).body.policy_head.in_features) == ("native", 5)
    assert loop.learners["default"].recorder.replays


def test_a_plugin_that_is_installed_after_a_run_is_found(install, monkeypatch):
    install("idle", "")
    settings = {"model.custom_model": "tiny", "model.custom_model_config": {"width": 5}}
    with pytest.raises(rlkit.ConfigError, match="nothing is registered by that name"):
        rlkit.Trainer(None, keys(settings))
    path = list(sys.path)
    install("good", GOOD)
    monkeypatch.setattr(sys, "path", path)  # as after pip, only a directory on it has changed
    rlkit.Trainer(None, keys(settings)).close()


def test_a_plugins_estimator_reaches_the_native_backend(install):
    install("good", GOOD)
    with loop_for(None, {"algorithm.advantage_estimator": "sevens"}, B=32, epochs=1) as loop:
        assert iterate(loop)["loss/value"] == pytest.approx(49)
    assert loop.plan.paths.learner == "native"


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
        ("import no_such_dependency", r"no_such_dependency.*broken\.py, line 1"),
        (GOOD.replace("@rlkit.hookimpl", ""), "would never be called"),
        (GOOD.replace("register_models", "register_model"), "Did you mean register_models"),
    ],
    ids=["import error", "unmarked hook", "misspelt hook"],
)
def test_a_broken_plugin_is_named_and_stops_only_its_users(install, capsys, source, why):
    install("broken", source)
    rlkit.train(None, keys({"stop.iterations": 1}, B=8))
    assert "plugin broken failed to load" in capsys.readouterr().err
    with pytest.raises(rlkit.ConfigError, match=f"Plugin broken failed to load: .*{why}"):
        make_job(None, {"model.custom_model": "tiny"})


def test_a_plugin_cannot_replace_a_built_in(install, capsys):
    install("good", GOOD.replace('"tiny"', '"mlp"'))
    result = rlkit.train(None, keys({"stop.iterations": 1}, B=8))
    assert result.plan["paths"]["learner"] == "native"
    assert "plugin good registers mlp" in capsys.readouterr().err


LOCAL = """
    import rlkit
    from tests.toys import Counter

    class Short(Counter):
        def __init__(self):
            super().__init__(3)

    @rlkit.hookimpl
    def register_envs(register):
        register("short", Short)
"""


@pytest.mark.slow
def test_a_single_file_is_a_plugin_and_its_env_reaches_workers(tmp_path):
    (tmp_path / "random.py").write_text(textwrap.dedent(LOCAL))
    with rlkit.Trainer("short", keys({"plugins": ["random.py"]}, workers=1, N=1, B=9)) as trainer:
        assert trainer.step()["episode/length_mean"] == 3
    (tmp_path / "random.py").rename("mine.py")
    listing = cli("command=plugins", "plugins=[mine.py]").stdout
    assert ["short", "mine.py"] in [line.split() for line in listing.splitlines()]


def test_a_local_plugin_that_fails_keeps_its_traceback_and_is_named(tmp_path):
    (tmp_path / "mine.py").write_text("1 / 0")
    stderr = cli("plugins=[mine.py]", expect=1).stderr
    assert "ZeroDivisionError" in stderr
    assert "While loading the plugin mine.py" in stderr

"""Secrets reach the code that needs them, and no file, name or message. All here are made up."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

import rlkit
from rlkit.config.secrets import argument_without_secrets, message_without_secrets, without_secrets
from tests.helpers import cli, keys, read_results
from tests.toys import Counter

SHORT = "device=cpu", "algorithm.train_batch_size=16", "env.horizon=2", "stop.iterations=1"
KEYS_SEEN = []


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(path := tmp_path_factory.mktemp("home")))
    return path


def leaks(directory="."):
    return [
        path
        for path in Path(directory).rglob("*")
        if "hunter2" in path.name or (path.is_file() and b"hunter2" in path.read_bytes())
    ]


def service(api_key, address="here"):
    KEYS_SEEN.append(api_key)
    return Counter(3)


def train(*overrides, **settings):
    """Return the key that the env got."""
    rlkit.train(None, *overrides or [keys(settings, B=16)], run_dir=settings.get("resume", "run"))
    return KEYS_SEEN[-1]


def start(api_key="hunter2-a", **more):
    return train(
        **{"env.id": f"{__name__}:service", "env.kwargs.api_key": api_key, "stop.iterations": 1},
        **more,
    )


def test_a_run_holds_no_secret_and_its_owner_goes_on_with_it_wherever_it_is(home, capsys):
    start(callback_config={"absent": {"token": "hunter2-b"}}, quiet=False)
    shutil.copytree("run", "moved")
    assert train(resume="moved", **{"stop.iterations": 2}) == "hunter2-a"
    renewed = {"env.kwargs.api_key": "hunter2-c", "stop.iterations": 3}
    assert train(resume="moved", **renewed) == "hunter2-c"
    assert train(resume="moved", **{"stop.iterations": 4}) == "hunter2-c"
    rlkit.train(None, "run/config.yaml", run_dir="again")
    assert KEYS_SEEN[-1] == "hunter2-a"
    assert not leaks()
    assert "hunter2" not in "".join(capsys.readouterr())
    if os.name != "nt":
        assert {path.stat().st_mode & 0o777 for path in leaks(home)} == {0o600}


@pytest.mark.slow
def test_somebody_else_loads_the_policy_and_is_asked_for_the_key(monkeypatch):
    start()
    monkeypatch.setenv("XDG_CONFIG_HOME", str(Path("their_home").resolve()))
    rlkit.load_policy("run")
    resume = {"resume": "run", "trust_code": True, "stop.iterations": 2}
    with pytest.raises(rlkit.ConfigError, match=r"env\.kwargs\.api_key is a secret"):
        train(**resume)
    assert train(**resume, **{"env.kwargs.api_key": "theirs"}) == "theirs"


def test_a_run_that_was_edited_cannot_send_the_key_elsewhere():
    start(**{"env.kwargs.address": "here"})
    config = Path("run/config.yaml")
    config.write_text(config.read_text().replace("address: here", "address: elsewhere"))
    with pytest.raises(rlkit.ConfigError, match="is a secret"):
        train(resume="run", **{"stop.iterations": 2})


@pytest.mark.slow
def test_a_key_from_the_environment_is_written_nowhere_and_read_anew(home, monkeypatch):
    monkeypatch.setenv("MY_API_KEY", "hunter2-0123456789")
    given = "env.kwargs.api_key=${oc.env:MY_API_KEY}", "env.kwargs.address=at-${oc.env:MY_API_KEY}"
    arguments = [*SHORT, "tracking.enabled=false", f"env.id={__name__}:service", *given]
    assert train([*arguments, "env.normalize_reward=false"]) == "hunter2-0123456789"
    assert not leaks() + leaks(home)
    monkeypatch.delenv("MY_API_KEY")
    with pytest.raises(rlkit.ConfigError, match="set the environment variable"):
        train(resume="run", **{"stop.iterations": 2})
    monkeypatch.setenv("MY_API_KEY", "hunter2-9876543210")
    assert train(resume="run", **{"stop.iterations": 2}) == "hunter2-9876543210"


def test_an_earlier_releases_run_resumes_with_the_key_in_its_config_and_then_hides_it():
    start()
    config = Path("run/config.yaml")
    config.write_text(config.read_text().partition("\n")[2].replace("<hidden>", "hunter2-old"))
    assert train(resume="run", **{"stop.iterations": 2}) == "hunter2-old"
    assert not leaks()


def connected(api_key, database):
    assert (api_key[:7], database) == ("hunter2", "postgres://me:hunter2-b@db/x")
    return Counter(3 + len(api_key))


@pytest.mark.slow
def test_no_secret_is_in_a_sweep_its_store_or_its_output_and_it_resumes(monkeypatch):
    def git(*arguments):
        subprocess.run(
            ["git", "-c", "user.name=a", "-c", "user.email=a@b.c", *arguments], check=True
        )

    line = 'ADDRESS = "tcp://localhost:5555"  # ask ann@example.org\n'
    Path(".env").write_text("MODE=1\n")
    Path("mine.py").write_text(f"import my_keys\nfrom {__name__} import connected\n")
    git("init", "--quiet")
    git("add", ".")
    git("commit", "--quiet", "--message=first")
    Path(".env").write_text("MODE=hunter2-c\n")
    Path("my_keys.py").write_text("OURS = 'hunter2-d'\n")
    Path("mine.py").write_text(Path("mine.py").read_text() + line)
    secrets = [
        "env.kwargs.api_key=hunter2-a,hunter2-aa",
        "env.kwargs.database='postgres://me:hunter2-b@db/x'",
    ]
    where = "tracking.log_model=true", "hydra.sweep.dir=sweep", "hydra.output_subdir=.hydra"
    named = "hydra.sweep.subdir=${hydra.job.num}_${hydra.job.override_dirname}"
    done = [
        cli("-m", *SHORT, "env.id=mine:connected", *secrets, *where, named),
        cli("resume=sweep", "stop.iterations=2"),
        cli("command=report", "runs=sweep"),
        cli("-m", *secrets, "command=plan", "seed=-1", expect=1),
    ]

    runs = sorted(path.parent for path in Path("sweep").glob("*/result.jsonl"))
    assert [len(read_results(run)) for run in runs] == [2, 2]
    assert rlkit.load_runs("sweep")["setting"].nunique() == 2
    written = {path.name for top in ("outputs", "sweep") for path in Path(top).rglob("*")}
    assert {"mlflow.db", "MLmodel", "multirun.yaml", "overrides.yaml", "report.html"} <= written
    assert not leaks("outputs") + leaks("sweep")
    assert not [each for each in done if "hunter2" in each.stdout + each.stderr]
    assert yaml.safe_load(Path("sweep/multirun.yaml").read_text())["env"]["horizon"] == 2
    git("checkout", "--quiet", ".")
    git("apply", runs[0] / "provenance/start.diff")
    assert Path("mine.py").read_text().endswith(line)

    monkeypatch.setenv("XDG_CONFIG_HOME", str(Path("their_home").resolve()))
    assert "env.kwargs.api_key holds a secret" in cli("resume=sweep", expect=2).stderr


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        (
            {"apiKey": "a", "db_password": 1234, "auth": ["me", "b"]},
            dict.fromkeys(("apiKey", "db_password", "auth"), "<hidden>"),
        ),
        ("train.py --api-key abc --size 3", "train.py --api-key <hidden> --size 3"),
        ('{"token":"abc","size":3} -> {}', '{"token":<hidden>,"size":3} -> {}'),
        ("env.kwargs={secret:abc} seed=1", "env.kwargs={secret:<hidden> seed=1"),
        ("https://host/a?key=abc&b=1", "https://host/a?key=***&b=1"),
        ({"model": "sk-0123456789abcdef"}, {"model": "<hidden>"}),
        ({"num_tokens": 5, "pad_token": "<pad>", "obs_key": "pixels", "secret_length": 4}, None),
        ("http://host:80/@me env.id=secret_maze:make", None),
        (
            ["sim", "--api-key", "abc", "--size", "3"],
            ["sim", "--api-key", "<hidden>", "--size", "3"],
        ),
        (
            {"login": "f3a9c1d27b6e48059a", "sim_pass": "me"},
            {"login": "<hidden>", "sim_pass": "me"},
        ),
        ({"login": "me", "commit": "f3a9c1d27b6e48059a"}, None),
        ({"header": "Bearer abcdefgh"}, {"header": "Bearer <hidden>"}),
        ("https://0123456789abcdef0123@host/a.git", "https://<hidden>@host/a.git"),
        ({"policies": {"secret_agent": {"agents": ["a"]}}}, None),
        ({"score_ranges": {"SecretMaze-v0": [0, 1]}}, None),
    ],
)
def test_what_counts_as_a_secret(given, shown):
    assert without_secrets(given) == (shown or given)


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("+env.kwargs.password='a b'", "+env.kwargs.password=<hidden>"),
        ("env.kwargs.auth.value=abc", "env.kwargs.auth.value=<hidden>"),
        ("env.kwargs={auth:{a:b,c:d},size:3}", "env.kwargs=<hidden>"),
        ("env.kwargs.api_key=${oc.env:MY_KEY}", None),
        ("model.fcnet_hiddens=[8,8],[16]", None),
    ],
)
def test_secrets_in_arguments(given, shown):
    assert argument_without_secrets(given) == (shown or given)


def test_a_message_loses_its_secrets_and_none_of_its_words():
    message = 'env.kwargs.api_key: Maze has no such option. env.kwargs={"token":"abc"}'
    assert message_without_secrets(message) == message.replace('"abc"', "<hidden>")


class Remote(Counter):
    def login(self, user, word):
        pass

    def set_api_key(self, key):
        pass

    def connect(self, options):
        pass


def test_a_call_with_a_secret_is_not_saved_and_a_resume_asks_for_it(capsys):
    with rlkit.Trainer(Remote, keys({"stop.iterations": 1}, B=16), run_dir="run") as trainer:
        trainer.call("login", "me", "hunter2")
        trainer.call("set_api_key", "hunter2")
        trainer.call("set_wrapper_attr", "token", "hunter2")
        trainer.call("connect", options={"password": "hunter2"})
        trainer.call("connect", {"weights": np.ones(3)})
        checkpoint = trainer.fit().checkpoint
    assert len(torch.load(checkpoint)["calls"]) == 1
    assert not leaks()
    with pytest.raises(
        rlkit.ConfigError, match=r"call\('set_wrapper_attr', 'token', ...\)"
    ) as asked:
        rlkit.train(Remote, {"resume": "run", "stop.iterations": 2})
    assert "hunter2" not in str(asked.value) + capsys.readouterr().err

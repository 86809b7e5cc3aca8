"""The manual's code runs as it is printed."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
import torch
from omegaconf import OmegaConf
from scipy.stats import norm

import rlkit
from scripts import reference
from tests.c_programs import run
from tests.helpers import ROOT, cli, keys, read_results

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("plugins/**/README.md")]
UNTRACKED = "tracking.enabled=false", "device=cpu"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.mark.slow
def test_from_an_empty_folder_to_an_installed_plugin(tmp_path):
    page, site = "docs/plugins.md", {"PYTHONPATH": str(tmp_path / "site")}
    Path("steady.py").write_text(blocks(page, "python")[0])
    as_a_file, install, listing, installed = map(
        shlex.split, "".join(blocks(page, "sh")).splitlines()
    )
    cli(*as_a_file[1:], *UNTRACKED, "hydra.run.dir=run")
    switches = [row["steady/switches"] for row in read_results("run")]
    assert switches[-1] < 0.8 * switches[0]

    Path("pyproject.toml").write_text(blocks(page, "toml")[0])
    offline = "--quiet", "--no-deps", "--no-build-isolation", "--target=site"
    subprocess.run([sys.executable, "-m", *install, *offline], check=True)
    Path("elsewhere").mkdir()
    os.chdir("elsewhere")
    assert re.search(r"steady +steady", cli(*listing[1:], env=dict(site)).stdout)
    cli(*installed[1:], *UNTRACKED, "hydra.run.dir=run", env=dict(site))
    assert "steady/switches" in read_results("run")[-1]


@pytest.mark.slow
@pytest.mark.parametrize(
    "setting",
    [
        {"model.custom_model": "from_the_manual:Wide"},
        {"model.custom_model": "from_the_manual:Gru"},
        {"algorithm.name": "from_the_manual:PolicyGradient"},
        {"algorithm.name": "from_the_manual:DDPG", "env.id": "Pendulum-v1"},
        {"callbacks": ["from_the_manual:TeamSpirit"], "env.id": "tests.teams:Scripted"},
    ],
    ids=str,
)
def test_the_models_and_the_algorithm(setting, tmp_path, monkeypatch):
    code = [*blocks("docs/models.md", "python"), *blocks("docs/plugins.md", "python")[1:]]
    code += blocks("docs/agents.md", "python")
    Path("from_the_manual.py").write_text("\n".join(code))
    monkeypatch.syspath_prepend(tmp_path)
    metrics = rlkit.train(None, keys(setting | {"stop.iterations": 2}, B=160)).metrics
    assert metrics["batch/realized"] == 160
    assert "batch/new_steps" in metrics or metrics["batch/logp_error"] < 1e-4


@pytest.mark.slow
def test_the_first_env_compiles_as_it_is_written(tmp_path, monkeypatch):
    Path("parked.py").write_text(blocks("docs/getting-started.md", "python")[0])
    monkeypatch.syspath_prepend(tmp_path)
    settings = {"env.compile": "auto", "env.horizon": 50, "stop.timesteps_total": 60_000}
    with rlkit.Trainer("parked:Parking", keys(settings, epochs=1)) as trainer:
        trainer.step(), trainer.step()
        assert trainer.plan["paths"]["env"] == "native"
        assert trainer._job.source.compilation.latest.steps > 2000


def test_the_check_of_a_compiled_env():
    exec(blocks("docs/compiled-envs.md", "python")[0], names := {})
    assert names["report"].compiled_steps > 480


@pytest.mark.slow
def test_a_goal_env_from_a_curriculum_to_a_batched_evaluation():
    exec("\n".join(blocks("docs/how-to.md", "python")), names := {})
    first, second = (names[name].to_dataframe() for name in ("first", "second"))
    distances = first["Curriculum/distance"]
    assert (distances.iloc[0], distances.iloc[-1]) == (0.3, 2)
    assert distances.is_monotonic_increasing

    lengths = first["evaluation/length_mean"].dropna()
    assert names["first"].stop_reason == "stop.patience"
    assert lengths.argmin() == len(lengths) - 6
    assert torch.load(names["best"])["progress"]["iterations"] == lengths.idxmin()
    assert first["evaluation/success_rate"][lengths.idxmin()] == 1

    # A new policy learns this too, but later. On eight seeds, its success rate in the sixth
    # iteration was 0.03 to 0.08, against 0.39 to 0.91 with the warm start.
    cold = rlkit.train(names["Reach"], keys(names["study"] | {"env.kwargs": names["icy"]}))
    rates = [run["episode/success_rate"].iloc[5] for run in (cold.to_dataframe(), second)]
    assert rates[0] < rates[1] / 2
    assert second["episode/length_mean"].iloc[-1] < 0.9 * second["episode/length_mean"].iloc[0]
    assert names["arrived"].mean() >= 0.95
    assert Path("tuning.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_the_games_page_at_a_small_size():
    train, rate = map(shlex.split, blocks("docs/games.md", "sh")[0].splitlines())
    assert " eval wins " in cli(*train[1:], *UNTRACKED, "stop.iterations=1").stdout
    assert "step 1,024" in cli(*rate[1:], "tournament.games=5").stdout

    exec(blocks("docs/games.md", "python")[0], names := {})
    Path("game.yaml").write_text(blocks("docs/games.md", "yaml")[0])
    values = OmegaConf.to_container(OmegaConf.load("game.yaml")) | keys({"stop.iterations": 1})
    assert rlkit.train(overrides=values).metrics["policy/noughts/batch/realized"] == 64
    bot = {"agents": "player_2", "player": names["centre_first"]}
    values["multi_agent"]["policies"]["noughts"] = bot
    assert rlkit.train(overrides=values).metrics["episode/win_rate"] < 0.55  # 0.58 against random


@pytest.mark.slow
def test_stepping_a_trainer(capsys):
    exec(blocks("docs/python.md", "python")[0], {})
    assert capsys.readouterr().out.splitlines()[-1] == "2048 3 5"


@pytest.mark.slow
def test_checking_without_a_gpu(capsys):
    exec(blocks("docs/gpu.md", "python")[0], {})
    assert int(capsys.readouterr().out) > 100


def follow(page, module, block=0):
    """Save the page's env as a module, and run one block of its commands."""
    Path(f"{module}.py").write_text(blocks(page, "python")[0])
    lines = map(shlex.split, blocks(page, "sh")[block].splitlines())
    trains = ("device=cpu", "tracking.enabled=false")
    return [cli(*line[1:], *(() if "command=" in line[1] else trains)).stdout for line in lines]


@pytest.mark.slow
def test_from_an_env_to_an_exported_policy(capsys, tmp_path, monkeypatch):
    follow(page := "docs/getting-started.md", "parking", 1)
    monkeypatch.syspath_prepend(tmp_path)
    exec(blocks(page, "python")[1], {})
    loaded, exported = (float(line[1:-1]) for line in capsys.readouterr().out.splitlines())
    assert loaded == pytest.approx(exported, abs=1e-5)
    assert loaded < -0.5
    exec(blocks(page, "python")[2], {})
    assert capsys.readouterr().out.splitlines()[-1].startswith("1000 ")
    if shutil.which("gcc"):
        follow_on_to_c(capsys)


def follow_on_to_c(capsys):
    """The page on deploying begins with the same run."""
    page = "docs/deploying.md"
    train, inspect, export, build = (x.splitlines() for x in blocks(page, "sh")[:4])
    assert train[0] in blocks("docs/getting-started.md", "sh")[1].splitlines()
    cli(*shlex.split(inspect[0])[1:], "inspect.steps=2000")
    assert Path("run/inspection.html").exists()
    cli(*shlex.split(export[0])[1:])
    Path("main.c").write_text(blocks(page, "c")[0])
    _, self_test, _, returns = (run(*shlex.split(line)) for line in export[1:] + build)
    assert "passed: 16 steps" in self_test
    exec(blocks(page, "python")[0], {})
    in_python = list(map(float, capsys.readouterr().out.split()))
    assert list(map(float, returns.split())) == pytest.approx(in_python, abs=2e-3)
    assert -25 < min(in_python) < max(in_python) < 0  # standing still at -2 would give -100


@pytest.mark.slow
def test_from_a_list_of_jobs_to_an_exported_policy(capsys):
    follow("docs/sets.md", "queue_env")
    exec(blocks("docs/sets.md", "python")[1], {})
    assert capsys.readouterr().out == "[1]\n"


@pytest.mark.slow
def test_from_a_csv_to_an_estimate_a_tuned_policy_and_onnx():
    exec(blocks("docs/logs.md", "python")[0], {"__name__": "__main__"})
    Path("conf/experiment").mkdir(parents=True)
    Path("conf/experiment/heating.yaml").write_text(blocks("docs/logs.md", "yaml")[0])
    follow("docs/logs.md", "room")
    estimated, online = read_results("offline")[-1], read_results("online")[-1]
    assert estimated["estimate/return_low"] > estimated["estimate/logged_return"]
    assert online["episode/return_mean"] > estimated["estimate/logged_return"]
    assert Path("heating.onnx").exists()


def follow_to_an_estimate(block, run):
    """Write the logs of one of the page's later examples, and return its plan and its estimate."""
    exec(blocks("docs/logs.md", "python")[block], {})
    train, estimate = map(shlex.split, blocks("docs/logs.md", "sh")[block].splitlines())
    plan = cli(*train[1:], *UNTRACKED, "estimate.every_iterations=null").stdout
    cli(*estimate[1:], "hydra.run.dir=estimated")
    return plan, json.loads(Path("estimated/estimate.json").read_text()), rlkit.load_policy(run)


@pytest.mark.slow
def test_from_a_shops_export_to_an_estimated_gain():
    Path("conf/experiment").mkdir(parents=True)
    Path("conf/experiment/shop.yaml").write_text(blocks("docs/logs.md", "yaml")[1])
    plan, estimate, policy = follow_to_an_estimate(1, "shop")
    assert blocks("docs/logs.md", "text")[0] in plan
    rows = Path("sales.csv").read_text().splitlines()
    assert set(blocks("docs/logs.md", "csv")[0].splitlines()) <= set(rows)
    assert estimate["estimate/is_trusted"]
    assert estimate["estimate/gain_low"] > 0
    assert [policy.act({"Weather": x, "Stock": 105}) for x in ("sun", "rain")] == [0, 20]

    shown = blocks("docs/logs.md", "csv")[1]
    Path("tomorrow.csv").write_text(re.sub(r"(,[^,\n]*){3}\n", "\n", shown))
    cli(*shlex.split(blocks("docs/logs.md", "sh")[3])[1:])
    assert Path("discounts.csv").read_text() == shown


@pytest.mark.slow
def test_from_a_pricing_test_to_an_estimated_gain():
    _, estimate, policy = follow_to_an_estimate(2, "prices")
    assert [policy.act({"device": x, "visits": 5}) for x in ("phone", "desktop")] == [4.99, 9.99]
    prices = np.array([4.99, 9.99, 14.99])
    revenues = prices * norm.sf(prices, [[7], [13]], 2)
    gain = revenues.max(1).mean() - revenues.mean()
    assert 0 < estimate["estimate/gain_low"] < gain < estimate["estimate/gain_high"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("page", "size"), [("getting-started", 4000), ("configuration", 500), ("agents", "2048 env")]
)
def test_the_experiment_files(page, size):
    Path("parking.py").write_text(blocks("docs/getting-started.md", "python")[0])
    Path("conf/experiment").mkdir(parents=True)
    Path("conf/experiment/x.yaml").write_text(blocks(f"docs/{page}.md", "yaml")[0])
    done = cli("--config-dir", "conf", "+experiment=x", "command=plan", "strict=true")
    assert f"exactly {size} steps" in done.stdout


@pytest.mark.slow
@pytest.mark.parametrize("page", ["README.md", "docs/algorithms.md", "docs/defaults.md"])
def test_the_plans_shown_are_real(page):
    command, printed = blocks(page, "console")[0].split("\n", 1)
    assert cli(*shlex.split(command)[4:], "device=cpu").stdout.startswith(printed)


@pytest.mark.slow
@pytest.mark.parametrize(
    "setting",
    [
        {"model.use_lstm": True, "evaluation.every_iterations": 1, "sampler.num_workers": 1},
        {"algorithm.name": "dqn", "env.id": "mpe2:mpe/simple_spread-v4"},
        {"algorithm.name": "sac", "env.id": "Pendulum-v1"},
    ],
    ids=str,
)
def test_every_metric_is_explained(setting):
    metrics = rlkit.train(None, keys(setting | {"stop.iterations": 1}, B=400)).metrics
    manual = (ROOT / "docs/runs.md").read_text()
    assert [n for n in metrics if f"`{n.removeprefix('policy/agent/')}`" not in manual] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere_and_no_page_installs_the_other_rlkit(page):
    text = page.read_text()
    assert not re.search(r"pip install [\"']?rlkit", text)
    for target, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", text):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]


def test_the_generated_pages_are_current():
    stale = [path.name for path, text in reference.pages().items() if path.read_text() != text]
    assert stale == [], "run python -m scripts.reference"
    documented = " ".join(reference.API.values()).split()
    assert sorted([*documented, "__version__", "hookimpl"]) == sorted(rlkit.__all__)


def test_the_layers_are_those_of_the_import_contract():
    linter = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]
    table = (ROOT / "docs/architecture.md").read_text().split("## Layers")[1].split("## ")[0]
    listed = [
        re.findall(r"\w+", cell) for cell in re.findall(r"^\| (`.*?) \|", table, re.MULTILINE)
    ]
    assert listed == [re.findall(r"\w+", layer) for layer in linter["contracts"][0]["layers"]]

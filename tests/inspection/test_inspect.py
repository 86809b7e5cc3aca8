"""`command=inspect`, against episodes that are played the slow and obvious way."""

import base64
import io
import re
import shutil
from html import unescape
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode
from PIL import Image

import rlkit
from rlkit.cli import inspect as command
from rlkit.errors import ConfigError
from rlkit.inspection.behaviour import Behaviour
from rlkit.inspection.logged import Logged
from rlkit.report.figures import Chart
from tests.games import league
from tests.helpers import invocation, keys, short_run
from tests.toys import Counter, Sampled, batched

HERE = "tests.inspection.test_inspect"
MARKUP = "<b>a$b$</b>"


class Steer(gym.Env):
    """Pays for an action that is close to the `target` of now, and shows its step as a colour."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    action_space = spaces.Box(-10, 10, (1,))

    def __init__(self, render_mode=None, idle=1, breaks_beyond=np.inf):
        self.render_mode, self.idle, self.breaks_beyond = render_mode, idle, breaks_beyond
        self.observation_space = spaces.Dict(
            {
                MARKUP: spaces.Box(-9, 9, (idle,)),
                "gear": spaces.Discrete(2),
                "target": spaces.Box(-9, 9, (1,)),
            }
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.target = 0, self.np_random.uniform(-1, 1, 1)
        return self.observe(), {}

    def observe(self):
        idle = self.np_random.normal(size=self.idle)
        return {MARKUP: idle, "gear": self.t % 2, "target": self.target}

    def step(self, action):
        if (miss := abs(action[0] - self.target[0])) > self.breaks_beyond:
            raise FloatingPointError("diverged")
        self.t += 1
        self.target += 0.01  # in place, as some envs do
        return self.observe(), -miss, False, self.t == 6, {"is_success": self.target[0] > 0}

    def render(self):
        return np.full((4, 6, 3), 40 * self.t, np.uint8)


class Unseen(Steer):
    def render(self):
        raise OSError("no screen")


class Masked(Counter):
    """Allows one action, which changes at every step."""

    def __init__(self):
        super().__init__(5)

    def action_masks(self):
        return np.arange(2) == self.t % 2

    def step(self, action):
        assert self.action_masks()[action]
        return super().step(action)


def shapes():
    image, number = spaces.Box(0, 255, (10, 12, 3), np.uint8), spaces.Box(-1, 1, ())
    actions = spaces.Dict(push=spaces.Box(0, 1, ()), pick=spaces.MultiDiscrete([2, 3]))
    return Sampled(spaces.Tuple([image, number, spaces.MultiBinary(2)]), actions)


def cart_poles(mode):
    return batched(lambda: gym.make("CartPole-v1", max_episode_steps=12), mode)


NEXT_STEP, SAME_STEP, DISABLED = map(cart_poles, AutoresetMode)


def trained(env, settings=None, **short):
    values = keys({"stop.iterations": 1, "fast_path": False} | (settings or {}), B=32, **short)
    return short_run(env, values | {"algorithm.num_sgd_iter": 1}).run_dir


def follower(env="Steer", **kwargs):
    """A run whose action is exactly the `target` that it is shown."""
    linear = {"model.fcnet_hiddens": [], "env.normalize_obs": False, "env.kwargs": kwargs}
    run = trained(f"{HERE}:{env}", linear)
    (path,) = Path(run, "checkpoints").glob("iteration_*.pt")
    weights = (content := torch.load(path))["policies"]["default"]["model"]
    for name, tensor in weights.items():
        if name.endswith(("weight", "bias")):
            tensor.zero_()
        if name.endswith("weight"):
            tensor[0, -1] = 0.1  # the action's scale is 10
    torch.save(content, "follower.pt")
    shutil.move("follower.pt", path)
    return run


@pytest.fixture
def inspected(monkeypatch, capsys):
    """Run the command, and return what it measured and said. Figures are drawn only if asked."""
    found, about_trials, about_logs = SimpleNamespace(), command.about_trials, command.about_logs

    def on_trials(arena, trials, *more):
        found.arena, found.trials, found.steps = arena, trials, trials.steps
        found.returns = [episode.total for episode in trials.steps.episodes]
        found.changes = {x.label: change for x, change in trials.fragility.effects}
        return about_trials(arena, trials, *more)

    def on_logs(side, logged, *more):
        found.side, found.logged = side, logged
        return about_logs(side, logged, *more)

    def run(checkpoint, settings=None, draws=False):
        with monkeypatch.context() as patch:
            patch.setattr(command, "about_trials", on_trials)
            patch.setattr(command, "about_logs", on_logs)
            if not draws:
                patch.setattr(Chart, "panels_as_svg", drawn_but_not_saved)
            capsys.readouterr()
            patch.setattr("rlkit.inspection.trials._STEPS", 1)
            patch.setattr("rlkit.inspection.trials._STEPS_IF_LARGE", 1)
            values = {"checkpoint": str(checkpoint), "device": "cpu"}
            command.inspect(invocation(values | (settings or {})))
        found.said, found.warned = capsys.readouterr()
        found.path = Path(found.said.rpartition("Page: ")[2].strip())
        found.page = found.path.read_text(encoding="utf-8")
        return found

    return run


def drawn_but_not_saved(chart):
    return dict.fromkeys(chart.panels, b"")


def played_by_hand(run, env, seeds, shown=lambda seen: seen[-1]):
    policy, returns = rlkit.load_policy(run), []
    for seed in seeds:
        policy.reset()
        seen, rewards, over = [env.reset(seed=seed)[0]], [0.0], False
        while not over:
            observation, reward, *ends, _ = env.step(policy.act(shown(seen), reward=rewards[-1]))
            seen, rewards, over = [*seen, observation], [*rewards, reward], any(ends)
        returns.append(sum(rewards))
    return np.array(returns)


@pytest.mark.slow
def test_a_known_policy_has_its_known_fragility(inspected):
    run = follower()
    found = inspected(run, {"inspect.steps": 10_000}, draws=True)
    assert len(found.returns) == 50
    assert found.returns == pytest.approx([0] * 50, abs=1e-5)

    targets = found.steps.traces[:, -1]
    offset = 0.1 * targets.std()
    labelled = {label.partition(" on ")[2] or label: x for label, x in found.changes.items()}
    assert labelled["target"].value == pytest.approx(-6 * offset, rel=1e-3)
    assert labelled[MARKUP].value == pytest.approx(0, abs=1e-6)
    assert labelled["a step's delay"].value == pytest.approx(-5 * 0.01, rel=1e-3)
    noise = labelled["noise of 10%"]
    assert noise.low < -6 * offset * np.sqrt(2 / np.pi) < noise.high
    assert "most fragile to an offset on target" in found.said
    assert "The least noise that shows a loss is 1% of" in found.said
    assert not any("gear" in label for label in found.changes)

    responses = found.trials.responses
    reliance = Behaviour(found.arena.side, found.steps, responses).reliance
    idle, gear, target = reliance
    assert (reliance[idle], reliance[gear]) == (0, 0)
    assert reliance[target] == pytest.approx(abs(targets - targets[:, None]).mean() / 20, rel=0.1)
    curve = responses.curve(target)
    assert curve.actions.mean((1, 2)) == pytest.approx(curve.values, abs=1e-5)

    assert found.path == Path(run, "inspection.html").resolve()
    assert MARKUP not in found.page
    assert MARKUP in unescape(found.page)
    assert not re.search(r'(src|href)="(?!data:)', found.page)
    successes = np.count_nonzero(targets[5::6] + 0.01 > 0)
    assert f'truncated, success</td><td data-title="episodes">{successes}<' in found.page
    films = re.findall(r'image/webp;base64,([^"]+)', found.page)
    assert len(films) == 3
    with Image.open(io.BytesIO(base64.b64decode(films[0]))) as film:
        film.seek(5)
        assert (film.n_frames, film.convert("L").getpixel((9, 9))) == (6, pytest.approx(200, abs=3))
    assert "did not repeat" not in found.page


def test_of_many_sensors_those_that_move_the_action_get_an_offset(inspected):
    found = inspected(follower(idle=300), {"inspect.video": False})
    assert found.trials.offset[0].name == "target"
    assert "Of 301 sensors, the 2 on which" in found.page
    assert "image/webp" not in found.page


def test_a_failing_simulator_or_renderer_costs_only_its_part(inspected):
    found = inspected(follower("Unseen"), {"env.kwargs": {"breaks_beyond": 0.8}})
    assert "Under noise of 100%, an episode raised FloatingPointError('diverged')" in found.said
    assert "Traceback" in found.warned
    assert "rendering failed with OSError: no screen" in found.page
    assert "noise of 10%" in found.changes


@pytest.mark.slow
@pytest.mark.parametrize(
    "model", [{}, {"model.use_lstm": True, "model.lstm_use_prev_reward": True}], ids=str
)
def test_returns_under_a_delay_and_an_offset_are_those_of_a_plain_loop(model, inspected):
    run = trained("Pendulum-v1", {"env.horizon": 8} | model)
    found = inspected(run, {"inspect.video": False, "evaluation.num_envs": 4, "inspect.size": 1})
    env, seeds = gym.make("Pendulum-v1", max_episode_steps=8), found.trials.seeds
    usual = played_by_hand(run, env, seeds)
    assert found.returns == pytest.approx(usual, rel=1e-5)
    late = played_by_hand(run, env, seeds, lambda seen: seen[-2:][0])
    assert found.changes["a step's delay"].value == pytest.approx((late - usual).mean(), rel=0.02)

    sensor = found.trials.offset[0]
    shift = np.eye(3)[sensor.trace] * found.steps.traces[:, sensor.trace].std()
    shifted = played_by_hand(run, env, seeds, lambda seen: seen[-1] - shift)
    (change,) = (x for k, x in found.changes.items() if " -" in k and k.endswith(sensor.name))
    assert change.value == pytest.approx((shifted - usual).mean(), rel=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["NEXT_STEP", "SAME_STEP", "DISABLED"])
def test_a_batched_env_plays_the_episodes_of_its_copies(name, inspected):
    run = trained(f"{HERE}:{name}", {"env.vectorize": "native"}, N=2)
    found = inspected(run, {"evaluation.num_envs": 4})
    env = gym.make("CartPole-v1", max_episode_steps=12)
    assert found.returns == played_by_hand(run, env, found.trials.seeds).tolist()
    assert len(found.steps.age) == sum(found.returns)


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(
    ("env", "settings", "inputs"),
    [
        (f"{HERE}:shapes", {}, ["obs.1", "obs.2[0]", "obs.2[1]", "obs.0"]),
        (f"{HERE}:Masked", {}, ["obs"]),
        ("tests.items:Largest", {"model.points_at": "numbers"}, ["numbers[:]"]),
        (
            "tests.items:JobThenMachine",
            {"model.points_at": {"job": "jobs", "machine": "machines"}},
            ["jobs[:]", "machines[:]"],
        ),
        (
            "tests.items:Everything",
            {"env.horizon": 3},
            [
                "clock",
                "jobs[:].kind",
                "jobs[:].size",
                "more.0.nodes[:]",
                "more.0.edges[:]",
                "more.1",
            ],
        ),
        (
            "tests.simulators:Manipulating",
            {"env.vectorize": "tensor"},
            ["agent.clock[0]", "agent.clock[1]", "agent.parity", "rgb"],
        ),
        (
            "tests.simulators:Legged",
            {"env.vectorize": "tensor", "model.policy_inputs": ["policy"]},
            ["policy"],
        ),
    ],
)
def test_any_space_is_disturbed_and_its_actions_stay_legal(env, settings, inputs, inspected):
    found = inspected(trained(env, settings), draws=env.endswith(("shapes", "Everything")))
    assert sorted(one.name for one in found.arena.side.inputs.all) == sorted(inputs)
    assert "noise of 10%" in found.changes
    assert not found.trials.failures


def test_collections_are_put_together_again_as_they_were(inspected):
    found = inspected(trained("tests.items:Everything", {"env.horizon": 3}))
    side, env = found.arena.side, found.arena.source.make_copy()
    env.reset(seed=0)
    seen = [env.unwrapped.observe(most=4) for _ in range(20)]
    frames, encode = side.inputs.stack(seen), side.env.observations.encode
    for row, observation in enumerate(seen):
        assert np.array_equal(encode(side.inputs.one(frames, row)), encode(observation))


def test_an_endless_episode_is_cut_and_the_page_says_so(inspected, monkeypatch):
    monkeypatch.setattr("rlkit.inspection.trials._SHORTEST_CUT", 20)
    run = trained("tests.toys:Counter", {"env.kwargs": {"constant": True}})
    found = inspected(run)
    assert found.returns == [20] * 10
    assert "10 had not ended after 20 steps" in found.said
    assert "an offset of +0.1 on obs" in found.page
    assert "all 10 episodes kept their return, which does not rule out harm to 26%" in found.said


def test_the_return_is_that_of_the_chosen_agents(inspected):
    script = {"a": [(0, 2, "terminated"), (4, 5, "terminated")], "b": [(0, 7, "truncated")]}
    run = trained("tests.teams:Scripted", {"env.kwargs": {"script": script}})
    assert inspected(run).returns == [3 * 1 + 7 * 2] * 10
    found = inspected(run, {"policy": "a"})
    assert (found.returns, found.path.name) == ([3] * 10, "inspection_a.html")
    rows = found.steps.of_episode(0)
    assert (found.steps.time[rows].tolist(), found.steps.age[rows].tolist()) == (
        [0, 1, 4],
        [0, 1, 0],
    )
    with pytest.raises(ConfigError, match="policy=c: name one of shared, a, b"):
        inspected(run, {"policy": "c"})


def test_policies_with_other_spaces_play_along(inspected):
    found = inspected(trained("tests.teams:Unlike"), {"policy": "pusher"})
    assert found.steps.traces[found.steps.of_episode(3), 0].tolist() == [0, 1, 2, 3]
    assert found.returns[0] == pytest.approx((found.steps.actions[:4].mean(1) - 15).sum() / 5, 1e-3)


def test_a_game_is_won_drawn_or_lost_against_the_opponent(inspected):
    run = trained("tests.games:HigherWins", league())
    found = inspected(run, {"evaluation.opponent": "tests.games:middling"})
    leads = np.sign(found.steps.actions[:, 0] - 2)
    assert found.returns == leads.tolist()
    outcomes = [episode.ending.rpartition(" ")[2] for episode in found.steps.episodes]
    assert outcomes == [["drawn", "won", "lost"][int(lead)] for lead in leads]
    assert set(found.steps.time) == {0, 1}  # it has had both seats


@pytest.mark.slow
def test_a_run_on_logs_is_compared_with_those_held_out(inspected):
    rng = np.random.default_rng(0)
    heat, room = rng.normal(20, 2, 600), rng.choice(["hall", MARKUP], 600)
    valve = np.where((heat < 20) ^ (rng.random(600) < 0.2), "open", "shut")
    logs = pd.DataFrame({"episode": np.arange(600) // 10, "heat": heat, "room": room})
    logs.assign(valve=valve, reward=-abs(heat - 20)).to_csv("logs.csv", index=False)
    columns = {"obs": ["heat", "room"], "action": ["valve"]}
    settings = {"data.path": "logs.csv", "data.columns": columns, "env.id": "none"}
    settings |= {"algorithm.name": "bc", "stop.updates": 50, "estimate.every_iterations": None}
    run = short_run(None, keys(settings | {"fast_path": False, "data.holdout": 0.25})).run_dir
    found = inspected(run, draws=True)

    steps = found.logged.steps
    rows = [abs(heat - value).argmin() for value in steps.traces[:, 0]]
    chosen = rlkit.load_policy(run).act_batch(logs.iloc[rows])
    differing = (chosen != valve[rows]).mean()
    assert f"15 held-out episodes, the policy makes {differing:.1%} (95% interval" in found.said
    assert [one.name for one in found.side.inputs.all] == ["heat", "room"]
    assert "valve = open" in found.page
    assert "fragile" not in found.page
    with pytest.raises(ConfigError, match=r"inspect\.episodes: the run has no env"):
        inspected(run, {"inspect.episodes": 20})


def test_the_interval_of_a_logged_share_counts_episodes_and_not_steps():
    rng, holds = np.random.default_rng(0), []
    for _ in range(200):
        episode = np.arange(12).repeat(rng.integers(1, 200, 12))
        differs = rng.random(len(episode)) < rng.beta(0.5, 2, 12)[episode]
        _, low, high = Logged(SimpleNamespace(episode=episode), None).mean_of(differs * 1.0)
        holds.append(low <= 0.2 <= high)
    assert np.mean(holds) >= 0.95


def test_sampled_actions_are_paired_too_and_out_leaves_the_run_alone(inspected):
    run = follower()
    settings = {"evaluation.deterministic": False, "out": "pages/sampled.html"}
    found = inspected(run, settings)
    assert np.std(found.returns) > 0.1
    assert all(x.value == 0 for label, x in found.changes.items() if label.endswith(MARKUP))
    assert "did not repeat" not in found.page
    assert found.path == Path("pages/sampled.html").resolve()
    assert not Path(run, "inspection.html").exists()


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({}, "needs checkpoint=RUN_DIR"),
        ({"checkpoint": "run", "out": "page.pdf"}, "Name it NAME.html"),
        ({"checkpoint": "run", "inspect.episodes": 3}, "inspect.episodes"),
    ],
)
def test_mistakes_are_named(values, message):
    with pytest.raises(ConfigError, match=message):
        command.inspect(invocation(values))


@pytest.mark.slow
def test_the_page_fits_a_phone(inspected):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("no chromium on PATH")
    found = inspected(follower(idle=2), draws=True)
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium)
        page = browser.new_page(viewport={"width": 360, "height": 740}, offline=True)
        page.goto(found.path.as_uri())
        page.evaluate("document.querySelectorAll('details').forEach(x => x.open = true)")
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        assert page.evaluate("[...document.images].every(x => x.naturalWidth > 0)")
        assert page.locator("b").count() == 0

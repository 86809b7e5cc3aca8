import json
import os
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces

import rlkit
from rlkit.checkpoints.format import read_checkpoint
from tests.helpers import ROOT, cli, keys, read_results, start_cli, wait_until
from tests.toys import Counter, Sampled

EVERY_ITERATION = {"checkpoints.every_iterations": 1}


def train(iterations, env="CartPole-v1", run_dir="run", extra=None, **short):
    settings = {"stop.iterations": iterations, **(extra or {})}
    return rlkit.train(env, keys(settings, **{"B": 128, **short}), run_dir=run_dir)


def resume(iterations=None, env=None, **changes):
    budget = {"stop.iterations": iterations} if iterations else {}
    return rlkit.train(env, {"resume": "run", **budget, **changes})


def policy_in(path):
    return read_checkpoint(path)["policies"]["default"]


def saved():
    return sorted(path.name for path in Path("run/checkpoints").iterdir())


class Memo:
    """Keeps each batch's first observation."""

    def __init__(self):
        self.firsts = np.zeros((0, 4), np.float32)

    @rlkit.hookimpl
    def on_train_batch(self, batch):
        self.firsts = np.vstack([self.firsts, batch["obs"][:1]])

    @rlkit.hookimpl
    def state_dict(self):
        return {"firsts": self.firsts}

    @rlkit.hookimpl
    def load_state_dict(self, state):
        self.firsts = state["firsts"]


def test_two_and_two_iterations_count_as_four_and_play_new_episodes():
    extra = {"optimizer.schedule": "linear", "stop.timesteps_total": 1280}
    extra |= {"algorithm.kl_coeff": 0.2, "algorithm.kl_target": 100}
    extra |= {"callbacks": [f"{__name__}:Memo"], "env.normalize_obs": True}
    whole = train(4, run_dir="whole", extra=extra)
    train(2, extra=extra)
    parts = resume(4)
    for name in ("iteration", "timesteps_total", "train/lr", "train/kl_coeff"):
        assert [row[name] for row in parts.history] == [row[name] for row in whole.history]
    state = policy_in(parts.checkpoint)
    assert state["optimizer"]["steps"] == policy_in(whole.checkpoint)["optimizer"]["steps"] == 40
    assert state["obs_moments"]["count"] == 512
    assert len(state["callbacks"]["Memo"]["firsts"]["__ndarray__"].unique(dim=0)) == 4


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(
    "model", [{}, {"model.use_lstm": True, "model.max_seq_len": 4}], ids=["mlp", "lstm"]
)
def test_where_no_episode_is_in_flight_resuming_changes_nothing_at_all(model):
    env, extra = (
        partial(Counter, 8),
        model | {"env.normalize_obs": True, "env.normalize_reward": True},
    )
    whole = policy_in(train(4, env, "whole", extra).checkpoint)
    train(2, env, extra=extra)
    parts = policy_in(resume(4, env).checkpoint)
    for name in ("model", "optimizer", "obs_moments", "return_moments", "episodes"):
        torch.testing.assert_close(parts[name], whole[name], rtol=0, atol=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes", [{"fast_path": False}, pytest.param({"device": "cuda"}, marks=pytest.mark.gpu)]
)
def test_a_checkpoint_moves_between_learner_paths(changes):
    env = partial(Counter, 8)
    expected = policy_in(train(3, env, "whole").checkpoint)["model"]
    train(1, env)
    assert resume(2, env, **changes).plan["paths"]["learner"] != "native"
    back = resume(3, env, fast_path=True, device="cpu")
    assert back.plan["paths"]["learner"] == "native"
    torch.testing.assert_close(policy_in(back.checkpoint)["model"], expected, atol=1e-4, rtol=0)


def far_away():
    return Sampled(spaces.Box(999, 1001, (3,)), spaces.Box(300, 500, (1,)))


@pytest.mark.slow
def test_a_new_process_gives_the_same_actions_for_raw_observations():
    policy = train(3, f"{__name__}:far_away", extra={"env.normalize_obs": True}).policy
    program = (
        "import rlkit; policy = rlkit.train(None, {'resume': 'run'}).policy; "
        "print([policy.act([x] * 3).item() for x in (999.5, 1000.5)])"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", program], env=os.environ | {"PYTHONPATH": str(ROOT)}
    )
    actions = [policy.act([x] * 3).item() for x in (999.5, 1000.5)]
    assert json.loads(output) == actions
    assert actions[0] != actions[1]
    assert len(read_results("run")) == 3


def test_the_newest_and_the_best_are_kept():
    lengths = iter([8, 1, 1, 1, 1, 4, 4, 4, 4, *[1] * 999])

    class Fading(Counter):
        def reset(self, **options):
            self.length = next(lengths)
            return super().reset(**options)

    result = train(6, Fading, extra=EVERY_ITERATION | {"env.detect_masks": False}, N=1, B=4)
    assert saved() == ["best.pt", *(f"iteration_00000{n}.pt" for n in (4, 5, 6))]
    best = read_checkpoint(Path("run/checkpoints/best.pt"))
    assert (best["progress"]["iterations"], best["best_return"]) == (2, 8)
    assert result.metrics["episode/return_mean"] < 8


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("damage", ["empty", "cut", "one bit"])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(damage, capsys):
    path = train(3, extra=EVERY_ITERATION).checkpoint
    content = bytearray(path.read_bytes())
    weight = policy_in(path)["model"]["body.value_head.weight"].numpy().tobytes()
    content[content.index(weight)] ^= 1
    path.write_bytes({"empty": b"", "cut": content[:9000], "one bit": content}[damage])
    with Path("run/result.jsonl").open("a") as results:
        results.write('{"iteration": 4, "times')
    assert [row["iteration"] for row in resume(5).history] == [1, 2, 3, 4, 5]
    assert "is damaged" in (notice := capsys.readouterr().err)
    assert "Going on from iteration_000002.pt" in notice


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung").resolve(),)


def test_loading_runs_no_code_and_loses_no_results():
    torch.save({"format": 1, "model": Trap()}, train(1).checkpoint)
    torch.save({"format": 1, "model": Trap()}, "run/checkpoints/best.pt")
    with pytest.raises(rlkit.ConfigError, match="is not an rlkit checkpoint"):
        resume(2)
    assert not Path("sprung").exists()
    assert len(read_results("run")) == 1


def test_a_newer_format_is_refused():
    torch.save({"format": 99}, train(1).checkpoint)
    with pytest.raises(rlkit.ConfigError, match=r"format 99.*Upgrade"):
        resume(2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model.fcnet_hiddens": [8]}, r"model\.fcnet_hiddens: \[64,64\] -> \[8\]"),
        ({"env.id": "Acrobot-v1"}, r"spaces have changed.*Discrete\(2\) and is Discrete\(3\)"),
        ({"resume": "nowhere"}, "nowhere is not a run directory"),
    ],
)
def test_a_changed_shape_is_refused_and_the_run_is_left_as_it_was(changes, message):
    train(1)
    before = {path: path.read_bytes() for path in Path("run").glob("[a-z]*.*")}
    with pytest.raises(rlkit.ConfigError, match=message):
        resume(2, **changes)
    assert {path: path.read_bytes() for path in before} == before


class Poison:
    @rlkit.hookimpl
    def on_train_batch(self, batch, run):
        if run.iteration == 2:
            batch["advantage"][0] = np.nan


@pytest.mark.parametrize("fast_path", [True, False])
def test_a_non_finite_loss_leaves_the_last_good_checkpoint(fast_path):
    with pytest.raises(rlkit.TrainingError, match="not finite in iteration 3"):
        train(5, extra=EVERY_ITERATION | {"callbacks": [f"{__name__}:Poison"]}, fast_path=fast_path)
    assert saved()[-1] == "iteration_000002.pt"
    model = policy_in(Path("run/checkpoints", saved()[-1]))["model"]
    assert all(tensor.isfinite().all() for tensor in model.values())


@pytest.mark.slow
def test_a_full_disk_leaves_earlier_checkpoints_whole():
    train(2, extra=EVERY_ITERATION)
    Path("run/checkpoints/iteration_000003.pt.partial").symlink_to("/dev/full")
    with pytest.raises(rlkit.TrainingError, match=r"No space left on device.*resume="):
        resume(4)
    assert saved() == ["best.pt", "iteration_000001.pt", "iteration_000002.pt"]
    assert [row["iteration"] for row in resume().history] == [1, 2, 3, 4]


@pytest.mark.slow
def test_a_killed_run_resumes_with_no_other_argument_and_a_live_one_does_not():
    settings = "tracking.enabled=false", "checkpoints.every_iterations=7", "stop.iterations=60"
    with start_cli(*settings, "sampler=workers", "device=cpu", "hydra.run.dir=run") as process:
        wait_until(lambda: Path("run/checkpoints/iteration_000007.pt").exists())
        process.send_signal(signal.SIGSTOP)
        with pytest.raises(rlkit.ConfigError, match="Another process is training"):
            resume()
        process.kill()
    assert "Resuming after iteration" in cli("resume=run").stdout
    assert [row["timesteps_total"] for row in read_results("run")] == [
        2048 * n for n in range(1, 61)
    ]
    assert not list(Path().glob("outputs/*/*"))


def test_a_run_that_was_killed_before_its_first_checkpoint_starts_again():
    train(2).checkpoint.unlink()
    assert [row["iteration"] for row in resume().history] == [1, 2]

"""Evaluations that decide, warm starts and curricula."""

import os
from functools import partial

import pytest
import torch

import rlkit
from rlkit.tracking.run_dir import RunDir, read_json
from tests.helpers import (
    iterate,
    keys,
    learner_of,
    loop_of,
    make_job,
    on_backend,
    saved_policy,
    weights,
)
from tests.toys import Counter, Levelled, batched

SMALL = keys(B=8, N=2, epochs=1)
SAC = keys({"algorithm.name": "sac", "env.id": "Pendulum-v1", "env.normalize_obs": True}, B=8) | {
    "algorithm.num_steps_sampled_before_learning_starts": 8,
    "algorithm.steps_per_iteration": 24,
    "model.fcnet_hiddens": [8],
}


class Scripted:
    """Reports these scores in turn, and none in an iteration whose entry is None."""

    def __init__(self, scores):
        self.scores = scores

    @rlkit.hookimpl
    def on_iteration_end(self, run):
        return {} if (score := self.scores[run.iteration - 1]) is None else {"score": score}


def scripted(scores, **checkpoints):
    return SMALL | {
        "callbacks": [Scripted],
        "callback_config.Scripted.scores": scores,
        "checkpoints": {"best_by": "Scripted/score", **checkpoints},
        "stop.patience": 3,
    }


def best_iteration(result):
    return torch.load(result.run_dir / "checkpoints/best.pt")["progress"]["iterations"]


@pytest.mark.parametrize(("mode", "best", "last"), [("max", 4, 8), ("min", 2, 6)])
def test_any_metric_picks_the_best_and_patience_counts_its_values(mode, best, last):
    result = rlkit.train(Levelled, scripted([2, 1, 2, 5, None, 5, 3, 4, 9], best_mode=mode))
    assert (result.stop_reason, len(result.history)) == ("stop.patience", last)
    assert best_iteration(result) == best


def test_patience_survives_a_resume():
    first = rlkit.train(Levelled, scripted([1, 5, 2, 2, 2, 9]) | {"stop.iterations": 4})
    result = rlkit.train(None, {"resume": first.run_dir, "stop.iterations": 6})
    assert (result.stop_reason, len(result.history), best_iteration(result)) == (
        "stop.patience",
        5,
        2,
    )


def test_a_best_that_could_never_be_found_is_refused_or_warned_of(capsys):
    with pytest.raises(rlkit.ConfigError, match=r"evaluation\.every_iterations"):
        rlkit.train(Levelled, SMALL | {"checkpoints.best_by": "evaluation/return_mean"})
    rlkit.train(Levelled, SMALL | {"checkpoints.best_by": "episode/retrun", "stop.iterations": 1})
    assert "best_by=episode/retrun has not been logged" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"kwargs": {"length": 7}}, 7),
        ({"id": Levelled, "kwargs": {}}, None),
        ({"wrappers": [{"id": "ClipReward", "max_reward": 0.5}]}, 1.5),
    ],
)
def test_evaluation_has_its_own_env_and_reaches_callbacks_and_the_console(
    changes, expected, capsys
):
    def on_evaluation_end(metrics, episodes):
        return {"twice": metrics["evaluation/return_mean"] + episodes[0].total_reward}

    settings = SMALL | {"env.kwargs": {"length": 3, "end": "truncated"}, "stop.iterations": 1}
    settings |= {"evaluation": {"every_iterations": 1, "env": changes}, "quiet": False}
    train = partial(rlkit.train, Counter, settings | {"callbacks": [on_evaluation_end]})
    if expected is None:
        with pytest.raises(rlkit.ConfigError, match=r"With evaluation\.env laid over env.*length"):
            train()
        return
    metrics = train().metrics
    assert (metrics["episode/return_mean"], metrics["evaluation/return_mean"]) == (3, expected)
    assert metrics["evaluation/on_evaluation_end/twice"] == 2 * expected
    assert f"eval {expected:g}" in capsys.readouterr().out


def test_an_evaluation_env_with_other_spaces_is_refused():
    settings = {"evaluation": {"every_iterations": 1, "env": {"id": "Acrobot-v1"}}}
    with pytest.raises(rlkit.ConfigError, match=r"evaluation\.env has other spaces"):
        rlkit.train("CartPole-v1", keys(settings))


def files_of(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_a_warm_start_takes_every_network_and_no_counter():
    source = rlkit.train(None, SAC | {"stop.iterations": 2})
    before, saved = files_of(source.run_dir), saved_policy(source.checkpoint)
    with rlkit.Trainer(None, SAC | {"init_from": source.run_dir, "seed": 1}) as trainer:
        started = saved_policy(trainer.save())
        assert trainer.step()["timesteps_total"] == 24
    networks = [n for n in saved if n.startswith("networks/") and not n.endswith("optimizer")]
    assert len(networks) == 3
    for name in ("model", "obs_moments", *networks):
        torch.testing.assert_close(started[name], saved[name], rtol=0, atol=0)
    assert (started["updates"], started["optimizer"]["steps"]) == (0, 0)
    assert files_of(source.run_dir) == before
    origin = read_json(RunDir(trainer.run_dir).record)["tags"]["init_from"]
    assert origin == f"{source.run_dir}, iteration 2, step 48"


def test_other_shapes_are_named_or_left_out(capsys):
    source = rlkit.train("CartPole-v1", SMALL | {"stop.iterations": 1})
    settings = SMALL | {"init_from": source.checkpoint, "seed": 1}
    with pytest.raises(
        rlkit.ConfigError, match=r"the action was Discrete\(2\) and is Discrete\(3\)"
    ):
        rlkit.Trainer("Acrobot-v1", settings)
    with rlkit.Trainer("Acrobot-v1", settings | {"init_strict": False}) as trainer:
        now, then = (saved_policy(path)["model"] for path in (trainer.save(), source.checkpoint))
    notice = capsys.readouterr().err
    for name in (name for name in now if name.startswith("body.")):
        assert (name in notice) != (now[name].shape == then[name].shape)
        assert name in notice or torch.equal(now[name], then[name])


@pytest.mark.slow
def test_a_warm_started_run_resumes_without_its_source():
    source = rlkit.train("CartPole-v1", SMALL | {"stop.iterations": 1}).checkpoint
    tuned = rlkit.train("CartPole-v1", SMALL | {"init_from": source, "stop.iterations": 1})
    with pytest.raises(rlkit.ConfigError, match="trained with other settings"):
        rlkit.Trainer("CartPole-v1", {"init_from": source, "model.fcnet_activation": "relu"})
    source.unlink()
    assert len(rlkit.train(None, {"resume": tuned.run_dir, "stop.iterations": 2}).history) == 2


def test_every_policy_of_a_team_starts_warm():
    settings = SMALL | {"env.id": "tests.teams:Unlike", "stop.iterations": 1}
    source = rlkit.train(None, settings)
    with rlkit.Trainer(None, settings | {"init_from": source.run_dir, "seed": 1}) as trainer:
        now, then = (torch.load(path)["policies"] for path in (trainer.save(), source.checkpoint))
    assert len(now) == 2
    for name in now:
        torch.testing.assert_close(now[name]["model"], then[name]["model"], rtol=0, atol=0)


@pytest.mark.parametrize(
    ("settings", "paths"),
    [
        ({}, {}),
        ({"fast_path": False}, {}),
        ({"optimizer.name": "torch.optim:Adagrad"}, {}),
        ({"model.use_lstm": True}, {}),
        ({}, {"learner": "cuda_graph"}),
    ],
    ids=str,
)
def test_frozen_layers_keep_their_warm_weights(settings, paths):
    def on_run_start(run):
        run.model.body.trunk.requires_grad_(False)

    settings = SMALL | settings | {"optimizer.weight_decay": 0.1}
    source = rlkit.train("CartPole-v1", settings | {"stop.iterations": 1}).checkpoint
    job = make_job(
        "CartPole-v1", settings | {"init_from": str(source), "callbacks": [on_run_start]}
    )
    with loop_of(on_backend(job, **paths)) as loop:
        loop.start()
        for _ in range(3):
            iterate(loop)
        now, then = weights(learner_of(loop).model), saved_policy(source)["model"]
    for name in (name for name in now if name.startswith("body.")):
        assert torch.equal(now[name], then[name]) == name.startswith("body.trunk.")


class Fragile(Levelled):
    """Its process dies at the third step of level 5, once."""

    def __init__(self, copy_index, marker=None):
        super().__init__()
        self.index, self.marker, self.steps = copy_index, marker, 0

    def level_up(self):
        self.level += 1

    def step(self, action):
        self.steps += self.level == 5
        if self.marker and self.steps == 3 and not os.path.exists(self.marker):  # noqa: PTH110
            os.mkdir(self.marker)  # noqa: PTH102
            os._exit(1)
        return super().step(action)


@pytest.mark.slow
def test_a_replaced_worker_gets_the_level_and_its_numbers_again(tmp_path):
    settings = keys({"env.kwargs.marker": str(tmp_path / "died")}, B=20, workers=1, N=2)
    with rlkit.Trainer(Fragile, settings) as trainer:
        trainer.call("set_level", 2)
        trainer.call("set_level", 3)
        trainer.call("level_up")
        trainer.call("level_up")
        metrics = trainer.step()
        assert (metrics["sampler/restarts"], metrics["episode/return_min"]) == (1, 10)
        assert (trainer.call("level"), trainer.call("index")) == ([5, 5], [0, 1])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "how"),
    [
        (Fragile, {}),
        (Fragile, keys(workers=2, N=1)),
        (Fragile, {"sampler.overlap": True}),
        (batched(partial(Fragile, 0)), {"env.vectorize": "native"}),
    ],
)
def test_a_resumed_run_gets_the_calls_again(env, how):
    with rlkit.Trainer(env, SMALL | how) as trainer:
        trainer.call("set_level", 3)
        trainer.call("level_up")
        trainer.step()
    for _ in range(2):
        with rlkit.Trainer(env, {"resume": trainer.run_dir}) as resumed:
            assert resumed.call("level") == [4, 4]
            assert resumed.step()["episode/return_min"] == 8


@pytest.mark.slow
def test_each_copy_knows_its_number():
    with rlkit.Trainer(Fragile, keys(B=8, workers=2, N=2)) as trainer:
        assert trainer.call("index") == [0, 1, 2, 3]


def test_a_result_as_a_table_and_a_figure():
    result = rlkit.train(Levelled, SMALL | {"stop.iterations": 3})
    assert result.to_dataframe()["timesteps_total"].to_dict() == {1: 8, 2: 16, 3: 24}
    (line,) = result.plot().axes[0].lines
    assert line.get_xydata().tolist() == [[8, 2], [16, 2], [24, 2]]
    with pytest.raises(rlkit.ConfigError, match="loss/value"):
        result.plot("loss/vlaue")

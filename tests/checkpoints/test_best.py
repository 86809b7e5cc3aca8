"""Which checkpoint is the best, and how long a run waits for a better one."""

import pytest
import torch

import rlkit
from tests.helpers import keys
from tests.toys import Levelled

SMALL = keys(B=8, N=2, epochs=1)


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


@pytest.mark.slow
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


def ends_below_its_best_return(result):
    returns = [row["episode/return_mean"] for row in result.history]
    return returns[-1] < max(returns)


def test_self_plays_best_checkpoint_is_not_chosen_by_its_return_against_itself():
    game = "pettingzoo.classic.tictactoe.tictactoe:raw_env"
    options = keys({"multi_agent.self_play.enabled": True, "stop.iterations": 6}, B=64)
    runs = (rlkit.train(game, options | {"seed": seed}) for seed in range(10))
    result = next(filter(ends_below_its_best_return, runs))  # or the two rules would agree
    best = rlkit.load_policy(result.run_dir / "checkpoints/best.pt")
    first, last = (p._model.state_dict()["body.policy_head.weight"] for p in (best, result.policy))
    assert first.equal(last)
    with pytest.raises(rlkit.ConfigError, match=r"stop\.patience.*self-play"):
        rlkit.train(game, options | {"stop.patience": 2})

"""`Trainer.call`, which reaches every copy of the env."""

import threading
from functools import partial

import pytest

import rlkit
from rlkit.envs.vector.worker_failures import WorkerError
from tests.envs.for_workers import Fragile
from tests.helpers import keys
from tests.teams import Scripted
from tests.toys import Levelled, batched

WRAPPED = {"env.wrappers": ["TimeAwareObservation"], "env.horizon": 50}
SMALL = keys(B=8, N=2, epochs=1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "extra"),
    [
        (Levelled, WRAPPED),
        (Levelled, WRAPPED | {"sampler.num_workers": 2, "sampler.num_envs_per_worker": 2}),
        (Levelled, WRAPPED | {"env.vectorize": "native"}),
        (batched(Levelled), {"env.vectorize": "native", "env.wrappers": ["FlattenObservation"]}),
    ],
    ids=["copies", "workers", "sync", "batched"],
)
def test_it_reaches_every_copy_through_its_wrappers(env, extra):
    with rlkit.Trainer(env, keys(extra, N=4, B=24)) as trainer:
        assert trainer.call("set_level", 3, times=2) == [1] * 4
        assert trainer.call("level") == [6] * 4
        assert len(set(trainer.call("np_random_seed"))) == 4
        assert trainer.step()["episode/return_mean"] == 2 * 6


def test_it_reaches_a_team_and_a_tensor_env():
    class Refereed(Scripted):
        def whistle(self, times):
            return "!" * times

    with rlkit.Trainer(Refereed, keys(N=2, B=24)) as trainer:
        assert trainer.call("whistle", 2) == ["!!"] * 2
    with rlkit.Trainer("tensor_cartpole", keys({"env.vectorize": "tensor"}, N=2, B=24)) as trainer:
        assert trainer.call("_longest") == [500] * 2


@pytest.mark.slow
@pytest.mark.parametrize("workers", [0, 2])
def test_a_mistake_is_explained_and_the_envs_go_on(workers):
    with rlkit.Trainer(Levelled, keys(N=1, B=24, workers=workers)) as trainer:
        trainer.call("set_level", 2)
        for arguments, message in [
            (["set_levle", 3], r"Did you mean set_level\?"),
            (["level", 3], "set_wrapper_attr"),
            (["reset"], "only the sampler"),
            *[(["set_level", threading.Lock()], "cannot be sent")] * bool(workers),
        ]:
            with pytest.raises(rlkit.ConfigError, match=message):
                trainer.call(*arguments)
        with pytest.raises(WorkerError if workers else TypeError, match="unsupported operand"):
            trainer.call("set_level", None)
        assert trainer.step()["episode/return_mean"] == 2 * 2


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

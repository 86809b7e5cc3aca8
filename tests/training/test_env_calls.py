import threading

import pytest

import rlkit
from rlkit.envs.vector.worker_failures import WorkerError
from tests.helpers import keys
from tests.teams import Scripted
from tests.toys import Levelled, batched

WRAPPED = {"env.wrappers": ["TimeAwareObservation"], "env.horizon": 50}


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

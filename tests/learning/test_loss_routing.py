"""One loss trains every network that it reaches, as it would in plain torch."""

from copy import deepcopy
from functools import partial

import pytest
import torch
from torch import nn

import rlkit
from rlkit.testing import check_capturable
from tests.helpers import iterate, keys, learner_of, loop_for

LR, CLIP, TAU, UPDATES = 0.01, 0.5, 0.1, 8
X = torch.linspace(-1, 1, 8).view(8, 1)


def error(*networks):
    """A loss for each of 8 rows, through these networks in turn."""
    x = X
    for network in networks:
        x = network(x).tanh()
    return (x[:, 0] - 0.5).square()


class Scripted:
    """Plays a script on two added networks and on the bias of the policy's value head."""

    spec = rlkit.AlgorithmSpec(keys=["num_sgd_iter"], capturable=True)

    def __init__(self, run, script):
        self.run, self.script = run, script
        self.mixer, self.critic = (run.add_network(n, nn.Linear(1, 1)) for n in ("mixer", "critic"))
        self.target = run.add_target("target", self.mixer)
        self.loose = nn.Linear(1, 1)

    def policy(self, x):
        return x + self.run.model.body.value_head.bias

    def phase(self, update):
        return update % 2 == 0

    def step(self, minibatch, is_even):
        self.script(self, partial(self.run.step, minibatch), is_even)


class Unphased(Scripted):
    phase = None

    def step(self, minibatch):
        super().step(minibatch, True)


def settings(script, algorithm=Scripted, **more):
    own = {"algorithm.name": algorithm, "algorithm.custom_config": {"script": script}}
    optimizer = {"optimizer.lr": LR, "optimizer.grad_clip": CLIP, "optimizer.eps": 1e-8}
    base = {"env.id": "CartPole-v1", "stop.iterations": 3, "strict": True}
    return keys(base | own | optimizer | more, B=8, N=1, epochs=UPDATES // 2)


def mixed(a, step, is_even):
    step(error(a.policy, a.mixer))
    a.target.follow(TAU)


def mixed_in_one_phase(a, step, is_even):
    step(error(a.policy, a.mixer) if is_even else error(a.policy))


def held(a, step, is_even):
    with a.mixer.held():
        loss = error(a.policy, a.mixer, a.critic)
    step(loss)


def actor_before_critic(a, step, is_even):
    step(error(a.policy, a.critic))
    a.critic.step(2 * error(a.policy, a.critic))


def mixed_critic(a, step, is_even):
    a.critic.step(error(a.critic, a.mixer))
    step(error(a.policy, a.critic))


# For odd and even updates: each loss's factor, what it goes through, and what it trains.
EXPECTED = {
    mixed: [[(1, "policy mixer", "policy mixer")]] * 2,
    mixed_in_one_phase: [[(1, "policy", "policy")], [(1, "policy mixer", "policy mixer")]],
    held: [[(1, "policy mixer critic", "policy critic")]] * 2,
    actor_before_critic: [[(1, "policy critic", "policy"), (2, "policy critic", "critic")]] * 2,
    mixed_critic: [[(1, "critic mixer", "critic mixer"), (1, "policy critic", "policy")]] * 2,
}


class Shift(nn.Module):
    def __init__(self, bias):
        super().__init__()
        self.bias = nn.Parameter(bias.detach().clone())

    def forward(self, x):
        return x + self.bias


def copies_of(algorithm):
    added = {n: deepcopy(getattr(algorithm, n).module) for n in ("mixer", "critic", "target")}
    for parameter in (p for module in added.values() for p in module.parameters()):
        parameter.data = parameter.data.clone()
    return nn.ModuleDict(added | {"policy": Shift(algorithm.run.model.body.value_head.bias)})


def in_plain_torch(networks, script):
    optimizers = {name: torch.optim.Adam(each.parameters(), LR) for name, each in networks.items()}
    for update in range(UPDATES):
        for factor, through, trained in EXPECTED[script][update % 2]:
            networks.zero_grad()
            (factor * error(*(networks[name] for name in through.split()))).mean().backward()
            for name in trained.split():
                nn.utils.clip_grad_norm_(networks[name].parameters(), CLIP)
                optimizers[name].step()
        pairs = zip(networks["target"].parameters(), networks["mixer"].parameters(), strict=True)
        for target, online in pairs if script is mixed else ():
            target.data.lerp_(online.data, TAU)


@pytest.mark.parametrize("script", EXPECTED)
@pytest.mark.parametrize("fast", [False, True], ids=["eager", "native"])
def test_the_networks_end_where_plain_torch_leaves_them(script, fast):
    with loop_for(settings=settings(script, fast_path=fast)) as loop:
        learner = learner_of(loop)
        expected = copies_of(learner.algorithm)
        iterate(loop)
        iterate(loop)
        in_plain_torch(expected, script)
        torch.testing.assert_close(copies_of(learner.algorithm).state_dict(), expected.state_dict())
        assert bool(learner.recorder.replays) or not fast
        assert not learner.recorder.has_fallen_back


def test_a_mixer_trains_in_a_graph():
    check_capturable(overrides=settings(mixed))


def critic_in_the_first_update_of_two(a, step, is_even):
    step(error(a.policy, a.critic, a.mixer)) if is_even else a.critic.step(error(a.critic))


def test_a_resumed_run_knows_which_networks_have_their_own_step():
    one_update = {"algorithm.num_sgd_iter": 1, "fast_path": False}
    given = settings(critic_in_the_first_update_of_two) | one_update
    whole = rlkit.train(overrides=given)
    first = rlkit.train(overrides=given | {"stop.iterations": 1})
    again = {"resume": first.run_dir, "stop.iterations": 3}
    resumed = rlkit.train(
        overrides=again | {"algorithm.custom_config": given["algorithm.custom_config"]}
    )
    ends = [torch.load(run.checkpoint)["policies"]["default"] for run in (whole, resumed)]
    assert ends[1]["networks/critic/optimizer"]["steps"] == 2
    for name in ("networks/critic", "networks/mixer"):
        torch.testing.assert_close(ends[0][name], ends[1][name], rtol=0, atol=0)


def late(a, step, is_even):
    a.critic.step(error(a.critic)) if is_even else step(error(a.policy, a.critic))


def test_a_network_that_gets_its_own_step_later_follows_no_more(capsys):
    with loop_for(settings=settings(late, strict=False)) as loop:
        iterate(loop)
        iterate(loop)
        learner = learner_of(loop)
        assert learner.networks.added["critic/optimizer"].steps == 1 + UPDATES // 2
        assert not learner.recorder.has_fallen_back
    assert "'critic' has its own step() only now" in capsys.readouterr().err


def twice(a, step, is_even):
    step(loss := error(a.policy, a.mixer))
    a.mixer.step(loss)


def twice_the_other_way(a, step, is_even):
    a.mixer.step(loss := error(a.policy, a.mixer))
    step(loss)


def only_to_the_mixer(a, step, is_even):
    a.mixer.step(error(a.policy, a.mixer))


def never_added(a, step, is_even):
    step(error(a.policy, a.loose))


def never_added_under_a_critic(a, step, is_even):
    a.critic.step(error(a.loose, a.critic))


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (twice, "network 'mixer' has been used by an earlier step.*give the loss once"),
        (twice_the_other_way, "run.step has been used by an earlier step"),
        (only_to_the_mixer, "has not called run.step.*network 'mixer'"),
        (never_added, "run.step depends on parameters which nothing trains"),
        (never_added_under_a_critic, "'critic' depends on parameters which nothing trains"),
    ],
)
def test_a_loss_that_cannot_have_its_effect_is_refused(script, message):
    with pytest.raises(rlkit.TrainingError, match=message):
        rlkit.train(overrides=settings(script, Unphased, fast_path=False))


def test_a_callbacks_loss_that_no_step_adds_is_refused():
    def loss(value):
        return value.square()

    with pytest.raises(rlkit.TrainingError, match="adds the loss of a callback"):
        rlkit.train(overrides=settings(only_to_the_mixer, Unphased, callbacks=[loss]))


def test_a_callback_steps_on_the_mean_of_its_own_rows_in_every_iteration():
    norms = []

    class Fits:
        @rlkit.hookimpl
        def on_run_start(self, run):
            self.number = run.add_parameter("number", 0.0)

        @rlkit.hookimpl
        def on_train_batch(self, batch):
            norms.append(self.number.step(self.number().expand(batch.size)).item())

    rlkit.train("CartPole-v1", keys({"callbacks": [Fits], "stop.iterations": 2}, B=16, M=8))
    assert norms == [1, 1]

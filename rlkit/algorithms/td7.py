"""TD7 (arXiv:2306.02451): TD3 with learned embeddings of states and of state-action pairs.

The policy and the critics read embeddings from the previous period of `embedding_interval` updates,
and their targets read those from the period before, so that their inputs change seldom.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

import rlkit

_LEAST_PRIORITY = 1.0  # below it the Huber loss is quadratic, and steps are drawn uniformly


def _check(config: Any, observation_space: Any) -> None:
    model = config.model
    if model.has_memory or model.policy_inputs or model.value_inputs:
        raise rlkit.ConfigError(
            "algorithm=td7 learns to predict the embedding of the whole next observation, so it "
            "takes no memory, model.policy_inputs or model.value_inputs. Use model.frame_stack, "
            "or tqc or td3."
        )
    if _varies(observation_space):
        raise rlkit.ConfigError(
            "algorithm=td7 embeds observations of one size, and so no Sequence, Graph or text. "
            "Use tqc or td3."
        )


class TD7:
    """TD7, with learned embeddings, prioritised replay and clipped value targets."""

    spec = rlkit.AlgorithmSpec(
        policy="deterministic",
        keys=(
            rlkit.Key("embedding_interval", 250, low=1),
            rlkit.Key("policy_delay", 2, low=1),
            rlkit.Key("target_noise", 0.2, low=0),
            rlkit.Key("target_noise_clip", 0.5, low=0),
            *("prioritized_replay", "prioritized_replay_alpha", "prioritized_replay_beta"),
        ),
        capturable=True,
        check=_check,
    )

    def __init__(self, run: rlkit.Run) -> None:
        self.run, self.config = run, run.config.algorithm
        self.encoder = encoder = _encoder_in(run.model)
        sizes = encoder.features, run.action_count, encoder.width
        self.learning = Embeddings(*sizes)
        self.embeddings = run.add_network("embeddings", self.learning)
        self.fixed: Any = run.add_target("fixed_embeddings", self.embeddings).module
        self.earlier: Any = run.add_target("earlier_embeddings", self.embeddings).module
        _copy(self.learning.state, encoder.embedding)
        self.critics = run.add_network("critics", Critics(*sizes), is_critic=True)
        self.targets = run.add_target("targets", self.critics)
        self.target_policy = run.add_target("target_policy", run.model)
        self.target_encoder = _encoder_in(self.target_policy.module)
        self.seen = torch.tensor([torch.inf, -torch.inf], device=run.device)
        """The lowest and highest target so far."""
        self.limits = torch.zeros(2, device=run.device)

    def phase(self, update: int) -> tuple[bool, bool]:
        """Return whether this update trains the policy, and whether it ends a period."""
        return update % self.config.policy_delay == 0, update % self.config.embedding_interval == 0

    def step(self, draw: rlkit.Draw, phase: tuple[bool, bool]) -> dict[str, Tensor]:
        """Three losses, with z = f(s), and a' the target policy's action with clipped noise:

        embeddings  (g(z, a) - z')^2
        critics     huber(Q_i(s, a) - reward - discount * clip(min_j Q_target_j(s', a')))
        policy      -mean_i Q_i(s, pi(s))
        """
        run, config, (trains_policy, ends_period) = self.run, self.config, phase
        inputs = run.inputs(draw.rows), run.inputs(draw.next_rows)
        obs, next_obs = (_flat(x.get("frames", x["obs"])) for x in inputs)
        action, learning = draw.rows["action"], self.learning
        predicted = learning.pair(learning.state(obs), action)
        embedding_loss = (predicted - learning.state(next_obs).detach()).square().mean(1)
        self.embeddings.step(embedding_loss)

        fixed, earlier = self.fixed, self.earlier
        with torch.no_grad():
            next_action = self.target_policy(draw.next_rows).distribution.mode()
            limit = config.target_noise_clip
            noise = (torch.randn_like(next_action) * config.target_noise).clamp(-limit, limit)
            next_action, next_z = (next_action + noise).clamp(-1, 1), earlier.state(next_obs)
            values = self.targets(next_obs, next_action, next_z, earlier.pair(next_z, next_action))
            target = draw.reward.addcmul(draw.discount, values.amin(0).clamp(*self.limits))
            self.seen[0].clamp_(max=target.min())
            self.seen[1].clamp_(min=target.max())
            z = fixed.state(obs)
            pair = fixed.pair(z, action)
        values = self.critics(obs, action, z, pair)
        sizes = (values - target).abs()
        value_loss = draw.weight * (sizes.square() / 2).where(sizes < 1, sizes - 0.5).sum(0)
        self.critics.step(value_loss)
        draw.prioritize(sizes.detach().amax(0).clamp(min=_LEAST_PRIORITY))
        metrics = {"loss/value": value_loss, "loss/embeddings": embedding_loss}
        metrics["train/q_mean"] = values.detach().mean()

        if trains_policy:
            now = run.minibatch(draw.rows)
            action = now.distribution.mode()
            with self.critics.held():
                policy_loss = -self.critics(obs, action, z, fixed.pair(z, action)).mean(0)
            run.step(now, policy_loss)
            metrics["loss/policy"] = policy_loss
        if ends_period:
            self._end_period()
        return metrics

    def state_dict(self) -> dict[str, Tensor]:
        return {"seen": self.seen, "limits": self.limits}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        self.seen.copy_(state["seen"])
        self.limits.copy_(state["limits"])

    def _end_period(self) -> None:
        self.targets.follow()
        self.target_policy.follow()
        _copy(self.fixed, self.earlier)
        _copy(self.learning, self.fixed)
        _copy(self.earlier.state, self.target_encoder.embedding)
        _copy(self.fixed.state, self.encoder.embedding)
        self.limits.copy_(self.seen)


class Encoder(nn.Module):
    """The policy's layers, with a frozen copy of the state embedding, so that it acts by itself."""

    capturable = True

    def __init__(self, spec: rlkit.ModelSpec, width: int = 128) -> None:
        super().__init__()
        self.features, self.width = _size(spec.observation_shape), width
        self.embedding = _state_embedding(self.features, width).requires_grad_(False)
        self.first = nn.Sequential(nn.Linear(self.features, width), UnitScale())
        self.rest = nn.Sequential(
            nn.Linear(2 * width, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()
        )

    def forward(self, obs: Any) -> Tensor:
        obs = _flat(obs)
        return self.rest(torch.cat([self.first(obs), self.embedding(obs)], 1))


class Embeddings(nn.Module):
    """The encoders of a state, and of a state with an action."""

    def __init__(self, features: int, actions: int, width: int) -> None:
        super().__init__()
        self.state = _state_embedding(features, width)
        self.dynamics = _layers(width + actions, width, width)

    def pair(self, z: Tensor, action: Tensor) -> Tensor:
        return self.dynamics(torch.cat([z, action], 1))


class Critics(nn.Module):
    """Twin critics that read an observation, an action and their embeddings."""

    def __init__(self, features: int, actions: int, width: int) -> None:
        super().__init__()
        self.firsts = nn.ModuleList(
            nn.Sequential(nn.Linear(features + actions, width), UnitScale()) for _ in range(2)
        )
        self.rests = nn.ModuleList(_layers(3 * width, width, 1) for _ in range(2))

    def forward(self, obs: Tensor, action: Tensor, z: Tensor, pair: Tensor) -> Tensor:
        """Return both critics' values, [2, rows]."""
        given, critics = torch.cat([obs, action], 1), zip(self.firsts, self.rests, strict=True)
        return torch.stack(
            [rest(torch.cat([one(given), pair, z], 1))[:, 0] for one, rest in critics]
        )


class UnitScale(nn.Module):
    """Divides each row by its mean absolute value, so that embeddings cannot collapse or grow."""

    def forward(self, features: Tensor) -> Tensor:
        return features / features.abs().mean(1, keepdim=True).clamp(min=1e-8)


def _layers(fan_in: int, width: int, outputs: int) -> nn.Sequential:
    hidden = nn.Linear(fan_in, width), nn.ELU(), nn.Linear(width, width), nn.ELU()
    return nn.Sequential(*hidden, nn.Linear(width, outputs))


def _state_embedding(features: int, width: int) -> nn.Sequential:
    return _layers(features, width, width).append(UnitScale())


def _encoder_in(network: nn.Module) -> Encoder:
    for part in network.modules():
        if isinstance(part, Encoder):
            return part
    raise rlkit.ConfigError(
        "algorithm.name=td7 needs its own encoder, model.custom_model=td7. The preset "
        "algorithm=td7 sets both."
    )


@torch.no_grad()
def _copy(source: nn.Module, target: nn.Module) -> None:
    for theirs, own in zip(source.parameters(), target.parameters(), strict=True):
        own.copy_(theirs)


def _varies(space: Any) -> bool:
    """Return whether its values differ in size. Dicts and Tuples have no shape of their own."""
    parts = getattr(space, "spaces", None)
    if parts is None:
        return space.shape is None
    return any(map(_varies, parts.values() if isinstance(parts, Mapping) else parts))


def _flat(obs: Any) -> Tensor:
    if isinstance(obs, Tensor):
        return obs.flatten(1)
    return torch.cat(
        [_flat(part) for part in (obs.values() if isinstance(obs, Mapping) else obs)], 1
    )


def _size(shape: Any) -> int:
    if isinstance(shape, tuple):
        return torch.Size(shape).numel()
    return sum(map(_size, shape.values() if isinstance(shape, Mapping) else shape))

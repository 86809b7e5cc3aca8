"""The most memory that a run's batches and networks can need."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from rlkit.config.schema import Config
from rlkit.envs.info import EnvInfo, PolicySpec
from rlkit.envs.spaces.ragged import PLANNED_ITEMS
from rlkit.errors import ConfigError
from rlkit.planning.machine import Machine, UnusableGpuError
from rlkit.planning.plan import Plan, PolicyPlan
from rlkit.planning.replay import ReplayPlan
from rlkit.planning.sampling import SamplingPlan, final_rows
from rlkit.planning.workers import WORKER_BYTES

_RAY_WORKER_BYTES = 250_000_000  # it has torch too
_FLOAT = 4
_TRAINED_COPIES = 24
"""Of each weight: itself, its gradient and moments, all twice more to check a recorded step or to
write the best and the latest checkpoint, an update's temporaries, and what the allocator keeps."""
_TARGET_COPIES, _FROZEN_COPIES, _POOLED_COPIES = 6, 4, 8
_LOOKUP = 9  # a slot and a mask
_TAPE_SCALARS = 27  # reward, log-probability, value, age, three flags and its place in the batch
_BATCH_SCALARS = 104  # positions on the tape, values, advantages, targets and the epoch's order
_REPLAY_SCALARS = 31  # reward, age, value, three flags, and a priority with its share of their sums

Needs = Iterator[tuple[str, int]]
"""Bytes, each after the keys that would lower them."""


def fit_in_memory(
    plan: Plan, configs: Mapping[str, Config], env: EnvInfo, machine: Machine
) -> Plan:
    """Return the plan with its memory figures, or refuse it. `configs` has each policy's."""
    sampling, policies = plan.sampling, plan.policies
    each = [_Policy(configs[s.name], s, policies[s.name], sampling) for s in env.policies]
    on_device = _by_fix(*(policy.on_the_device() for policy in each))
    if on_device.total() > machine.device_memory_bytes:
        if any(policy.paths.replay_on_device for policy in policies.values()):
            return fit_in_memory(plan.with_paths(replay_on_device=False), configs, env, machine)
        raise UnusableGpuError(
            f"This run can need {format_bytes(on_device.total())} on {machine.device}, which has "
            f"{format_bytes(machine.device_memory_bytes)} free for it. "
            f"Lower {on_device.most_common(1)[0][0]}."
        )
    on_host = _by_fix(*(policy.on_the_host() for policy in each))
    on_host["the size of data.path"] = plan.logs.memory_bytes if plan.logs else 0
    if env.cast and (rival := env.cast.rival):
        on_host["multi_agent.self_play.pool_size"] = replace(each[0], spec=rival).pool_bytes()
    if not (sampling.on_ray and each[0].config.sampler.address):
        worker = _RAY_WORKER_BYTES if sampling.on_ray else WORKER_BYTES
        on_host[f"sampler.num_workers={sampling.workers}"] = sampling.workers * worker
    if on_host.total() > machine.memory_bytes:
        raise ConfigError(
            f"This run can need {format_bytes(on_host.total())} of memory, and the machine has "
            f"{format_bytes(machine.memory_bytes)} for it. Lower {on_host.most_common(1)[0][0]}."
        )
    return replace(plan, memory_bytes=on_host.total(), device_memory_bytes=on_device.total())


def _by_fix(*needs: Needs) -> Counter[str]:
    return sum((Counter({fix: size}) for each in needs for fix, size in each), Counter[str]())


@dataclass(frozen=True)
class _Policy:
    """What one policy needs."""

    config: Config
    spec: PolicySpec
    plan: PolicyPlan
    sampling: SamplingPlan

    def on_the_host(self) -> Needs:
        algorithm, sampling = self.config.algorithm, self.sampling
        learning, paths, network = self.plan.learning, self.plan.paths, self.plan.network
        fix = f"algorithm.train_batch_size={algorithm.train_batch_size}"
        if isinstance(learning, ReplayPlan):
            fix = "sampler.rollout_fragment_length"
        if sampling.mode == "whole_episodes":
            fix = f"{fix.partition('=')[0]}, batch_mode.max_batch_size or env.horizon"
        rows = sampling.largest_batch * (1 if sampling.counts_agent_steps else self.spec.seats)
        if not paths.on_device or paths.device == "cpu":
            yield fix, self._batch_bytes(rows)
        yield self._weights()
        yield "the env copies, or the model's memory", self._lanes * network.acting_bytes
        if self.spec.frozen:
            return
        # A native program keeps its temporaries while torch makes the step again, to check it.
        copies = 2 if paths.learner == "native" else 1
        if isinstance(learning, ReplayPlan):
            row = self._step_bytes + network.state_bytes + _REPLAY_SCALARS
            kept = learning.lane_rows + network.history + learning.burn_in
            yield f"algorithm.buffer_size={algorithm.buffer_size}", row * self._lanes * kept
            backward = 2 * copies * self._backward_bytes(learning.draw_rows)
            yield f"algorithm.train_batch_size={algorithm.train_batch_size}", backward
        elif paths.learner != "cuda_graph":
            rows = learning.minibatch_size
            yield f"algorithm.sgd_minibatch_size={rows}", copies * self._backward_bytes(rows)

    def on_the_device(self) -> Needs:
        """It leaves out a simulator."""
        algorithm, learning, paths = self.config.algorithm, self.plan.learning, self.plan.paths
        if paths.device == "cpu":
            return
        yield self._weights()
        if self.spec.frozen:
            return
        if isinstance(learning, ReplayPlan):
            rows, passes, key = learning.draw_rows, 4, "train_batch_size"
            kept = self._lanes * (learning.lane_rows + self.plan.network.history)
            held = kept * self.spec.env.observations.nbytes * paths.replay_on_device
            yield f"algorithm.buffer_size={algorithm.buffer_size}", held
        else:
            rows, passes, key = learning.minibatch_size, 1, "sgd_minibatch_size"
            # The new batch arrives while a graph still holds the last one.
            batch = self._batch_bytes(2 * self.sampling.largest_batch * self.spec.seats)
            yield f"algorithm.train_batch_size={algorithm.train_batch_size}", batch
        # A graph has a pool of its own, beside what its first eager calls left cached.
        yield f"algorithm.{key}={rows}", 2 * passes * self._backward_bytes(rows)

    def pool_bytes(self) -> int:
        """Return the size of self-play's snapshots, and of the tape that they act on."""
        snapshot = _POOLED_COPIES * _FLOAT * self.plan.network.parameters
        return self.config.multi_agent.league.pool_size * snapshot + self._batch_bytes(0)

    @property
    def _lanes(self) -> int:
        return self.sampling.env_copies * self.spec.seats

    @property
    def _step_bytes(self) -> int:
        env = self.spec.env
        return env.observations.nbytes + math.prod(env.actions.shape) * env.actions.dtype.itemsize

    def _weights(self) -> tuple[str, int]:
        network, copies = self.plan.network, _TRAINED_COPIES
        if isinstance(self.plan.learning, ReplayPlan):
            # A continuous actor has two critics of about its size, and each may have a target.
            copies = (3 if self.spec.env.actions.continuous else 1) * (copies + _TARGET_COPIES)
        trained = 0 if self.spec.frozen else network.trainable
        floats = copies * trained + _FROZEN_COPIES * (network.parameters - trained)
        fix = "model.fcnet_hiddens, or the model's other widths"
        if custom := self.config.model.custom_model:
            fix = f"the size of model.custom_model={custom}, or freeze some of its layers"
        return fix, _FLOAT * floats

    def _batch_bytes(self, rows: int) -> int:
        """Return the size of the tape, and of so many rows that are gathered from it."""
        env, network, sampling = self.spec.env, self.plan.network, self.sampling
        lane = sampling.tape_rows + final_rows(sampling.share, env.horizon)
        if self.plan.paths.on_device:
            # There is room for a last observation after every step, and as much again to check it.
            lane = 4 * (sampling.share + 2)
        pointers = env.chain.pointers if env.chain else ()
        unused = sum(max(0, link.options - PLANNED_ITEMS) for link in pointers)
        row = self._step_bytes + _FLOAT * (env.actions.parameters - unused) + _TAPE_SCALARS
        tape = self._lanes * (lane + network.history) * (row + network.state_bytes)
        return tape + rows * (row + _LOOKUP * network.lookups + _BATCH_SCALARS)

    def _backward_bytes(self, rows: int) -> int:
        """Return what the backward pass keeps of so many rows."""
        model, env, items = self.config.model, self.spec.env, 0
        if (tail := env.observations.tail) is not None:  # the network was measured without any
            items = min(PLANNED_ITEMS, env.options.max_items) * len(tail.blocks)
        per_item = (8 if model.shares_trunk else 16) * _FLOAT * model.item_width * model.item_layers
        return rows * (self.plan.network.training_bytes + items * per_item)


def format_bytes(count: float) -> str:
    for unit in ("kB", "MB", "GB"):
        count /= 1000
        if count < 1000:
            return f"{count:.1f} {unit}"
    return f"{count / 1000:,.1f} TB"

"""Envs that run their own copies, in each protocol that rlkit takes. Their answers are known."""

import ctypes

import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space, iterate

import rlkit
from rlkit.envs.spaces.nested import at, leaves
from tests.troubled import Tallied


class Clocks(VectorEnv):
    """Copy i lasts i + 3 steps, and odd ones are truncated. Actions change nothing."""

    metadata = {"autoreset_mode": AutoresetMode.SAME_STEP, "cuda_graph": True}  # noqa: RUF012
    single_observation_space = spaces.Box(0, 99, (2,))
    single_action_space = spaces.Box(3, 4, (1, 2))

    def __init__(self, num_envs, device, poison=0.0):
        self.num_envs, self.copy = num_envs, torch.arange(num_envs, device=device)
        self.t, self.poison = torch.zeros(num_envs, device=device), poison
        self.farthest = torch.zeros((), device=device)

    def observe(self):
        return torch.stack([self.copy, self.t], 1)

    def reset(self, *, seed=None, options=None):
        self.t.zero_()
        return self.observe(), {}

    def step(self, actions):
        assert actions.shape == (self.num_envs, *self.single_action_space.shape)
        self.farthest.copy_(self.farthest.maximum((actions - 3.5).abs().max()))
        over, odd = self.t.add_(1) == self.copy + 3, self.copy % 2 == 1
        final, reward = self.observe(), self.t * self.copy + self.poison
        self.t.masked_fill_(over, 0)
        return self.observe(), reward, over & ~odd, over & odd, {"final_obs": final}


class Manipulating(Clocks):
    """As ManiSkill speaks: nested Dicts, and a final observation only when a copy has ended."""

    metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}  # noqa: RUF012
    single_action_space = spaces.Discrete(3)
    single_observation_space = spaces.Dict(
        agent=spaces.Dict(clock=spaces.Box(0, 99, (2,)), parity=spaces.Discrete(2, start=1)),
        rgb=spaces.Box(0, 255, (3, 3, 1), np.uint8),
        action_mask=spaces.MultiBinary(3),
    )
    final_key = "final_observation"

    def observe(self):
        t = self.t.long()
        return {
            "agent": {"clock": super().observe(), "parity": 1 + t % 2},
            "rgb": (9 * t).view(-1, 1, 1, 1).expand(-1, 3, 3, 1).byte(),
            "action_mask": torch.arange(3, device=t.device) == t[:, None] % 3,
        }

    def step(self, actions):
        assert torch.equal(actions, self.t.long() % 3), "an illegal action"
        *step, info = super().step(actions)
        has_ended = (step[2] | step[3]).any()
        return *step, {self.final_key: info["final_obs"]} if has_ended else {}


class Legged:
    """rsl_rl's protocol, over the same clocks. It notes how often each has been closed."""

    closes = []  # noqa: RUF012
    num_actions, max_episode_length = 2, 40

    def __init__(self, num_envs, device, gives=("time_outs",), action_bounds=None):
        self.num_envs, self.device, self.gives = num_envs, device, gives
        self.copy, self.resets = torch.arange(num_envs, device=device), 0
        self.t = torch.zeros(num_envs, device=device)
        self.groups = {
            "policy": self.t.new_zeros(num_envs, 1),
            "critic": self.t.new_zeros(num_envs, 2),
        }
        if action_bounds:
            self.action_bounds = action_bounds
        self.counts, self.number = Legged.closes, len(Legged.closes)
        self.counts.append(0)

    def get_observations(self):
        """Always in the same memory, as simulators do."""
        self.groups["policy"][:, 0] = self.t
        self.groups["critic"][:] = torch.stack([self.copy, self.t], 1)
        return self.groups

    def reset(self):
        self.resets += 1
        self.t.zero_()

    def step(self, actions):
        assert actions.shape == (self.num_envs, 2)
        over = self.t.add_(1) == self.copy + 3
        extras = {
            "time_outs": over & (self.copy % 2 == 1),
            "final_obs": {name: x.clone() for name, x in self.get_observations().items()},
        }
        extras = {name: extras[name] for name in self.gives}
        if over.any():
            extras["log"] = {"/Episode/length": self.t[over], "Curriculum/level (x)": 2}
        self.t[over] = 0
        return self.get_observations(), torch.ones_like(self.t), over.long(), extras

    def close(self):
        self.counts[self.number] += 1  # an earlier test's env may be closed as it is collected


class TalliedTensors(VectorEnv):
    """Counts its steps, and pays 1 for each of `length` steps."""

    metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}  # noqa: RUF012

    def __init__(self, observation_space, action_space, length, num_envs, device):
        self.single_observation_space, self.single_action_space = observation_space, action_space
        self.length, self.num_envs, self.steps = length, num_envs, 0

    def observe(self):
        return torch.rand(self.num_envs, *self.single_observation_space.shape)

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return self.observe(), {}

    def step(self, actions):
        self.steps, self.t = self.steps + 1, (self.t + 1) % self.length
        over, timed_out = torch.full((self.num_envs,), self.t == 0), self.length % 2 == 0
        ends = over & (not timed_out), over & timed_out
        return self.observe(), torch.ones(self.num_envs), *ends, {"final_obs": self.observe()}


class TalliedExternal(rlkit.AsyncEnv):
    """Copies of a `Tallied` that answer one at a time, the latest to be asked first."""

    def __init__(self, observation_space, action_space, length, max_episode_steps=None):
        self.observation_space, self.action_space = observation_space, action_space
        self.length, self.limit = length, max_episode_steps

    @property
    def steps(self):
        """A call's answer is repeated for each copy."""
        return np.mean([env.steps for env in self.envs])

    def start(self, copies, seed, check):
        parts = self.observation_space, self.action_space, self.length
        self.envs, self.asked = [Tallied(*parts) for _ in range(copies)], []
        self.events = [rlkit.Started(i, x.reset(seed=seed + i)[0]) for i, x in enumerate(self.envs)]

    def send(self, copies, actions):
        self.asked += zip(copies, actions, strict=True)

    def receive(self, timeout_s):
        events, self.events = self.events, []
        if self.asked:
            copy, action = self.asked.pop()
            observation, reward, terminated, truncated, _ = (env := self.envs[copy]).step(action)
            truncated |= env.t == self.limit
            events.append(rlkit.Stepped(copy, observation, reward, terminated, truncated))
            if terminated or truncated:
                events.append(rlkit.Started(copy, env.reset()[0]))
        return events


class TalliedCallers(TalliedExternal):
    has_fixed_copies = False


class TalliedNative(rlkit.NativeEnv):
    """Copies of a `Tallied` behind a C function, which ctypes makes without a compiler."""

    steps = TalliedExternal.steps

    def __init__(self, observation_space, action_space, length, max_episode_steps=None):
        self.observation_space, self.action_space = observation_space, action_space
        self.length, self.limit = length, max_episode_steps

    def start(self, buffers, seeds):
        parts = self.observation_space, self.action_space, self.length
        self.envs = [Tallied(*parts) for _ in seeds]

        def show(arrays, copy, observation):
            for path, array in leaves(arrays):
                array[copy] = at(observation, path)

        def step(copy):
            env, action = self.envs[copy], [*iterate(batched, buffers.actions)][copy]
            observation, buffers.rewards[copy], terminated, truncated, _ = env.step(action)
            buffers.terminated[copy] = terminated
            buffers.truncated[copy] = truncated = truncated or env.t == self.limit
            show(buffers.final_observations, copy, observation)
            show(
                buffers.observations,
                copy,
                env.reset()[0] if terminated or truncated else observation,
            )
            return 0

        batched = batch_space(self.action_space, len(seeds))
        for copy, seed in enumerate(seeds):
            show(buffers.observations, copy, self.envs[copy].reset(seed=seed)[0])
        function = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_int64)(step)
        return rlkit.NativeStep(function, is_thread_safe=False)

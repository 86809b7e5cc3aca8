"""Envs that take their time. Workers load them quickly, since they do not import torch."""

import os
import signal
import time
from pathlib import Path

import gymnasium as gym
import numpy as np

from tests import teams
from tests.games import Script
from tests.items import JobThenMachine, TwoPickers


class Uneven(gym.Env):
    """It observes its copy and how many steps that has taken. Some steps take a while."""

    observation_space, action_space = gym.spaces.Box(0, 1e6, (2,)), gym.spaces.Discrete(3)

    def __init__(self, copy_index, delay=0.0, fails_at=None):
        self.copy, self.delay, self.fails_at, self.steps = copy_index, delay, fails_at, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe(), {}

    def step(self, action):
        time.sleep(self.delay * os.urandom(1)[0] / 255 * (1 + self.copy % 3))
        self.steps += 1
        if self.copy == 1 and self.steps == self.fails_at:
            raise OSError("the licence server is down")
        ends = self.np_random.random(2) < 0.15
        return self.observe(), action + self.np_random.random(), ends[0], ends[1], {}

    def observe(self):
        return np.array([self.copy, self.steps], "f4")


class Dawdling(JobThenMachine):
    def step(self, action):
        time.sleep(0.005 * os.urandom(1)[0] / 255)
        return super().step(action)


class DawdlingPickers(TwoPickers):
    def step(self, actions):
        time.sleep(0.005 * os.urandom(1)[0] / 255)
        return super().step(actions)


class Gated(Uneven):
    """Copy 0 cannot finish a step until copy 1 has taken 10."""

    def step(self, action):
        if self.copy == 1 and self.steps == 9:
            Path("gate").touch()
        while self.copy == 0 and not Path("gate").exists():
            time.sleep(0.01)
        return super().step(action)


class SlowGame(Script):
    def step(self, action):
        time.sleep(0.001 * os.urandom(1)[0] / 255 * (1 + self.game // 1000))
        return super().step(action)


class SlowTeam(teams.Scripted):
    """Three agents, who observe their lane and how many steps their copy has taken."""

    def __init__(self, copy_index):
        super().__init__({agent: [(0, 4, "terminated")] for agent in "abc"})
        self.copy = copy_index

    def advance(self):
        time.sleep(0.002 * os.urandom(1)[0] / 255)
        return {
            a: np.float32([3 * self.copy + x[0], self.steps]) for a, x in super().advance().items()
        }


class Slow(gym.Wrapper):
    def __init__(self, seconds=0.0):
        super().__init__(gym.make("CartPole-v1"))
        self.seconds, self.steps, self.alarm = seconds, 0, None

    def step(self, action):
        time.sleep(self.seconds)
        if (steps := self.steps + 1) == self.alarm:
            os.kill(os.getpid(), signal.SIGINT)
        self.steps = steps
        return super().step(action)

"""Envs for workers, which load them quickly since they do not import torch."""

import os
import signal
import subprocess
import sys
import time
from copy import deepcopy
from pathlib import Path

import gymnasium as gym
import numpy as np


class Troubled(gym.Env):
    """Observes its step in the episode. At its 100th step it raises, exits, is killed or hangs.

    With `once`, only the first env to create that file does. Each step adds a byte to a
    file named `tally` and the process id, since on Windows appends from two processes can collide.
    """

    observation_space = gym.spaces.Box(0, np.inf, (1,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, trouble=None, once=None, tally=None, length=30, info_bytes=0):
        self.trouble, self.once, self.tally = trouble, once, tally
        self.length, self.info_bytes, self.steps = length, info_bytes, 0

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps, self.t = self.steps + 1, self.t + 1
        if self.tally:
            with Path(f"{self.tally}{os.getpid()}").open("a") as file:
                file.write(".")
        if self.steps == 100 and self.trouble and self.is_first():
            if self.trouble == "orphan":  # a simulator that has all of the worker's files open
                subprocess.Popen(
                    [sys.executable, "-c", "import time; time.sleep(60)"], close_fds=False
                )
            if self.trouble in ("exit", "orphan"):
                os._exit(7)
            if self.trouble == "kill":
                os.kill(os.getpid(), 9)  # SIGKILL, or on Windows the exit code
            if self.trouble == "hang":
                time.sleep(600)
            raise ArithmeticError("at step 100")
        info = {"blob": np.ones(self.info_bytes, np.uint8)}
        return np.float32([self.t]), 1.0, self.t == self.length, False, info

    def is_first(self):
        try:
            return self.once is None or Path(self.once).touch(exist_ok=False) is None
        except FileExistsError:
            return False


class Tallied(gym.Env):
    """Counts its steps, checks its actions, and pays 1 for each of `length` steps."""

    def __init__(self, observation_space, action_space, length):
        self.observation_space, self.action_space = deepcopy(observation_space), action_space
        self.length, self.steps = length, 0

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.observation_space.seed(seed)
        self.t = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.steps, self.t = self.steps + 1, self.t + 1
        over, timed_out = self.t == self.length, self.length % 2 == 0
        return self.observation_space.sample(), 1.0, over and not timed_out, over and timed_out, {}


class TalliedGoals(Tallied):
    """The same as a goal env, which pays 1 for any goal and so ends at none."""

    def __init__(self, observation_space, action_space, length):
        goals = dict.fromkeys(("achieved_goal", "desired_goal"), gym.spaces.Box(0, 1, (1,)))
        super().__init__(gym.spaces.Dict(goals | {"rest": observation_space}), action_space, length)

    def compute_reward(self, achieved_goal, desired_goal, info):
        return np.ones(achieved_goal.shape[:-1])

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return np.zeros(achieved_goal.shape[:-1], bool)


class TalliedTeam:
    """Two agents, each in a `Tallied` of its own."""

    possible_agents = ("first", "second")

    def __init__(self, *arguments):
        self.games, self.steps = {agent: Tallied(*arguments) for agent in self.possible_agents}, 0

    def observation_space(self, agent):
        return self.games[agent].observation_space

    def action_space(self, agent):
        return self.games[agent].action_space

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return {agent: game.reset(seed=seed)[0] for agent, game in self.games.items()}, {}

    def step(self, actions):
        results = zip(*(self.games[agent].step(x) for agent, x in actions.items()), strict=True)
        step = [dict(zip(actions, part, strict=True)) for part in results]
        self.agents = [agent for agent in actions if not (step[2][agent] or step[3][agent])]
        self.steps += 1
        return step

    def close(self):
        pass


class Alarming(gym.Wrapper):
    """At its 17th step it presses Ctrl-C, and then may hang or raise."""

    def __init__(self, then=None):
        super().__init__(gym.make("CartPole-v1"))
        self.steps, self.then, self.is_armed = 0, then, False

    def step(self, action):
        self.steps += 1
        if self.steps == 17 and self.is_armed and not Path("pressed").exists():
            Path("pressed").touch()
            if self.then == "raise":
                raise ZeroDivisionError
            os.kill(self.is_armed, signal.SIGINT)
            time.sleep(600 if self.then == "hang" else 0.1)
        return super().step(action)

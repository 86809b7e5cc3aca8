"""PettingZoo envs whose right answers are known. Checkpoint fixtures rely on their spaces."""

import os

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


class Scripted(ParallelEnv):
    """Each agent is in play over some spans (first step, step after its last, how it ends).

    It observes (its number, the step), and earns its number plus 1.
    """

    def __init__(self, script=None, dies_at=None):
        self.script = script or {"a": [(0, 3, "terminated")], "b": [(0, 10, "truncated")]}
        self.possible_agents, self.dies_at, self.steps = list(self.script), dies_at, 0

    def observation_space(self, agent):
        return spaces.Box(0, np.inf, (2,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def state(self):
        return np.array([100 + self.t], np.float32)

    def reset(self, seed=None, options=None):
        self.t, self.agents = 0, []
        return self.advance(), {}

    def advance(self):
        before = self.agents
        self.agents = [
            a for a, spans in self.script.items() if any(s <= self.t < e for s, e, _ in spans)
        ]
        return {
            agent: np.array([self.possible_agents.index(agent), self.t], np.float32)
            for agent in {*before, *self.agents}
        }

    def step(self, actions):
        assert list(actions) == self.agents
        assert all(self.action_space(agent).contains(x) for agent, x in actions.items())
        self.t, self.steps = self.t + 1, self.steps + 1
        if self.steps == self.dies_at:
            os._exit(1)
        ends = {a: [how for _, e, how in self.script[a] if e == self.t] for a in actions}
        return (
            self.advance(),
            {agent: self.possible_agents.index(agent) + 1 for agent in actions},
            *({a: how in ends[a] for a in actions} for how in ("terminated", "truncated")),
            {agent: {"t": self.t} for agent in actions},
        )


class Unlike(ParallelEnv):
    """Agents with different spaces, each paid for its own last choice or its own largest action."""

    possible_agents = ("picker_0", "picker_1", "pusher")

    def observation_space(self, agent):
        if agent == "pusher":
            return spaces.Box(0, 255, (3,), np.uint8)
        return spaces.Dict(observation=spaces.Discrete(2), action_mask=spaces.MultiBinary(3))

    def action_space(self, agent):
        return spaces.Box(10, 20, (2,)) if agent == "pusher" else spaces.Discrete(3, start=5)

    def state(self):
        return np.full(2, self.t)

    def reset(self, seed=None, options=None):
        self.t, self.agents = 0, list(self.possible_agents)
        return self.observe(), {}

    def observe(self):
        picker = {"observation": self.t % 2, "action_mask": np.array([1, 0, 1], np.int8)}
        return {"picker_0": picker, "picker_1": picker, "pusher": np.full(3, self.t, np.uint8)}

    def step(self, actions):
        assert all(self.action_space(agent).contains(x) for agent, x in actions.items())
        assert 6 not in (actions["picker_0"], actions["picker_1"])
        self.t += 1
        rewards = {a: (x.mean() - 15) / 5 if a == "pusher" else x == 7 for a, x in actions.items()}
        over = dict.fromkeys(actions, self.t == 4)
        self.agents = [] if self.t == 4 else self.agents
        return self.observe(), rewards, over, {}, {}


class Rendezvous(ParallelEnv):
    """One step, in which both earn minus the squared distance of their actions' sum from a goal."""

    possible_agents = ("left", "right")

    def observation_space(self, agent):
        return spaces.Box(-1, 1, (1,))

    def action_space(self, agent):
        return spaces.Box(-1, 1, (1,))

    def state(self):
        return self.goal

    def reset(self, seed=None, options=None):
        self.rng = self.rng if seed is None else np.random.default_rng(seed)
        self.agents, self.goal = list(self.possible_agents), self.rng.uniform(-1, 1, 1).astype("f")
        return dict.fromkeys(self.agents, self.goal), {}

    def step(self, actions):
        reward, self.agents = -float((sum(actions.values()) - self.goal)[0] ** 2), []
        observations, rewards, over = (dict.fromkeys(actions, x) for x in (self.goal, reward, True))
        return observations, rewards, over, {}, {}

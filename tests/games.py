"""Turn-based games whose right answers are known."""

import os

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv

TIC_TAC_TOE = "pettingzoo:classic/tictactoe-v3"
THREE_MOVES = (("x", {"x": 0.25, "o": 2}), ("o", {"x": 0.5, "o": 0.125}), ("x", {"x": 1, "o": -1}))


class Script(AECEnv):
    """Each turn says who moves and what all are then paid. `out` has who leaves after which move.

    An agent observes (its number, the move, a number for the game, which differs between copies).
    """

    def __init__(self, turns=THREE_MOVES, out=(), ends="terminations", dies_at=None, copy_index=0):
        self.turns, self.out, self.ends, self.dies_at = turns, dict(out), ends, dies_at
        self.possible_agents = list(dict.fromkeys(a for who, pay in turns for a in (who, *pay)))
        self.game, self.steps = 1000 * copy_index, 0

    def observation_space(self, agent):
        return spaces.Box(0, np.inf, (3,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def observe(self, agent):
        return np.array([self.possible_agents.index(agent), self.move, self.game], np.float32)

    def state(self):
        return np.array([self.move], np.float32)

    def reset(self, seed=None, options=None):
        self.agents, self.move = list(self.possible_agents), 0
        self.game += seed is None
        self.rewards, self._cumulative_rewards = (dict.fromkeys(self.agents, 0) for _ in "ab")
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in "ab")
        self.infos, self.agent_selection = {agent: {} for agent in self.agents}, self.turns[0][0]

    def step(self, action):
        if self.terminations[self.agent_selection] or self.truncations[self.agent_selection]:
            return self._was_dead_step(action)
        assert action in (0, 1)
        self.steps += 1
        if self.steps == self.dies_at:
            os._exit(1)
        self.rewards = dict.fromkeys(self.agents, 0) | self.turns[self.move][1]
        self.move += 1
        self.infos = {agent: {"move": self.move} for agent in self.agents}
        if self.move == len(self.turns):
            setattr(self, self.ends, dict.fromkeys(self.agents, True))
        else:
            self.agent_selection = self.turns[self.move][0]
        if self.move in self.out:
            self.terminations[self.out[self.move]] = True
        return self._deads_step_first()


class HigherWins(Script):
    """Each names a number from 0 to 4, without seeing the other's."""

    def __init__(self):
        super().__init__((("x", {"o": 0}), ("o", {})))

    def action_space(self, agent):
        return spaces.Discrete(5)

    def observe(self, agent):
        return np.array([agent == "x", agent == "o", 1], np.float32)

    def step(self, action):
        self.named = [action] if self.move == 0 else [*self.named, action]
        super().step(0)
        if self.move == 2:
            lead = np.sign(self.named[0] - self.named[1])
            self.rewards = {"x": lead, "o": -lead}


def highest(observation):
    return 4


def middling(observation):
    return 2


def first_legal(observation, action_mask):
    return int(action_mask.argmax())


def league(**options):
    return {"multi_agent.self_play": {"enabled": True, "snapshot_every": 1, **options}}


def always(loop, number):
    """Make the learner of HigherWins name this."""
    bias = loop.models["learner"].body.policy_head.bias.data
    bias[:], bias[number] = 0, 50

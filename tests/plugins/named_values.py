"""A plugin that adds a kind of space, and an env that has it. Workers load it without torch."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

import rlkit

NUMBER = spaces.Box(-1, 1, (1,))


class Names(gym.Space):
    def __init__(self, *names):
        super().__init__()
        self.names = names

    def sample(self, mask=None):
        return self.names[self.np_random.integers(len(self.names))]

    def contains(self, value):
        return value in self.names


class NamesAdapter(rlkit.SpaceAdapter):
    @classmethod
    def of(cls, space):
        if isinstance(space, Names):
            return cls(spaces.Discrete(len(space.names)), names=list(space.names))
        return None

    def observe(self, value):
        return self.settings["names"].index(value)

    def act(self, value):
        return self.settings["names"][value]


@rlkit.hookimpl
def register_spaces(register):
    register("names", NamesAdapter)


BEATS = {"rock": "paper", "paper": "scissors", "scissors": "rock"}


class Reply(gym.Env):
    """Pays 1 for the hand that beats the one shown."""

    def __init__(self):
        self.observation_space = spaces.Dict(hand=Names(*BEATS), noise=NUMBER)
        self.action_space = Names(*reversed(BEATS))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.hand = [*BEATS][self.np_random.integers(3)]
        return {"hand": self.hand, "noise": np.zeros(1, "f4")}, {}

    def step(self, action):
        reward = float(action == BEATS[self.hand])
        return self.reset()[0], reward, True, False, {}

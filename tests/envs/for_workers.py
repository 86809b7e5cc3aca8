"""Envs that tests send to workers, which start sooner if a module does without torch."""

import os

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from tests.teams import Scripted
from tests.toys import Counter, Levelled

TAXI = max(name for name in gym.registry if name.startswith("Taxi-"))


ACTIONS = 1400


class Costly(Counter):
    """Three steps that cost 1, 2 and 3. Every other episode of a copy succeeds."""

    def __init__(self, cost=None):
        super().__init__(3)
        self.episodes, self.cost = 0, cost

    def reset(self, **how):
        return super().reset(**how)[0], {"cost": 100.0, "is_success": True}

    def step(self, action):
        *step, _ = super().step(action)
        self.episodes += self.t == 3
        info = {"cost": self.cost or float(self.t), "is_success": self.episodes % 2 == 0}
        return *step, info | ({"arm": {"slips": 1.0}} if self.t == 2 else {})


class CostlyTeam(Scripted):
    def step(self, actions):
        *step, infos = super().step(actions)
        return *step, {a: {"cost": self.t, "success": a == "a"} for a in infos}


class Faulty(Counter):
    def __init__(self, observation=None, reward=1.0, length=None):
        super().__init__(length, "truncated")
        self.faults = observation, reward

    def step(self, action):
        observation, reward, *rest = super().step(action)
        if self.t == 3:
            observation = observation if self.faults[0] is None else np.array(self.faults[0])
            reward = self.faults[1]
        return observation, reward, *rest


class Policed(gym.Wrapper):
    """Taxi, which counts the actions that its last info ruled out."""

    def __init__(self):
        super().__init__(gym.make(TAXI, max_episode_steps=7))
        self.illegal = 0

    def reset(self, **arguments):
        observation, self.info = super().reset(**arguments)
        return observation, self.info

    def step(self, action):
        self.illegal += not self.info["action_mask"][action]
        *result, self.info = super().step(action)
        return *result, self.info


class Placed(Counter):
    def __init__(self, env_config):
        super().__init__()
        self.place = env_config.worker_index, env_config.vector_index, env_config.num_workers


class TwoLegal(gym.Env):
    def __init__(self, route="key", stuck_at=None, choices=1):
        self.route, self.stuck_at, self.choices = route, stuck_at, choices
        self.action_space = spaces.MultiDiscrete([ACTIONS] * choices)
        self.observation_space = spaces.Box(0, 9, (1,))
        if choices == 1:
            self.action_space = spaces.Discrete(ACTIONS)
        if route == "key":
            mask = spaces.MultiBinary(ACTIONS * choices)
            self.observation_space = spaces.Dict(t=self.observation_space, action_mask=mask)
        else:
            self.action_masks = lambda: self.mask

    def observe(self):
        self.mask = np.zeros((self.choices, ACTIONS), np.int8)
        # The last observation of an episode has no legal action, as in a finished board game.
        if self.t not in (5, self.stuck_at):
            for row in self.mask:
                row[self.np_random.choice(ACTIONS, 2, replace=False)] = 1
        t = np.float32([self.t])
        return {"t": t, "action_mask": self.mask.ravel()} if self.route == "key" else t

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe(), {}

    def step(self, action):
        assert self.mask[np.arange(self.choices), action].all(), "an illegal action"
        self.t += 1
        return self.observe(), float(np.sum(action) % 2), False, self.t == 5, {}


class Fragile(Levelled):
    """Its process dies at the third step of level 5, once."""

    def __init__(self, copy_index, marker=None):
        super().__init__()
        self.index, self.marker, self.steps = copy_index, marker, 0

    def level_up(self):
        self.level += 1

    def step(self, action):
        self.steps += self.level == 5
        if self.marker and self.steps == 3 and not os.path.exists(self.marker):  # noqa: PTH110
            os.mkdir(self.marker)  # noqa: PTH102
            os._exit(1)
        return super().step(action)


class Course(Counter):
    def __init__(self):
        super().__init__(3)
        self.obstacles, self.friction, self.level = [], {}, 0

    def add_obstacle(self, place):
        self.obstacles.append(place)

    def set_friction(self, wheel, value):
        self.friction[wheel] = value

    def level_up(self):
        self.level += 1
        return self.level


class Informative(Counter):
    def step(self, action):
        *step, _ = super().step(action)
        return *step, {"t": self.t}


class PaysLate(Scripted):
    """The only reward is 10 for a, at step 4 of 6."""

    def __init__(self, spans):
        super().__init__({"a": spans, "b": [(0, 6, "terminated")]})

    def step(self, actions):
        observations, _, *rest = super().step(actions)
        return observations, {"a": 10 * (self.t == 4), "b": 0}, *rest


class Duel(Scripted):
    """a moves, then b, who wins."""

    def __init__(self):
        super().__init__({"a": [(0, 1, None)], "b": [(1, 2, "terminated")]})

    def step(self, actions):
        observations, _, terminations, *rest = super().step(actions)
        if self.t == 1:
            return observations, {"a": 0}, terminations, *rest
        return observations, {"a": -1, "b": 1}, {"a": True, "b": True}, *rest

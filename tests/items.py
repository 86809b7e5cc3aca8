"""Envs whose observations vary in size, and whose best actions are known."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

NUMBER = spaces.Box(-1, 1, (1,))


class Largest(gym.Env):
    """Pays 1 for pointing at the largest of some numbers."""

    def __init__(self, fewest=2, most=8, length=4):
        self.observation_space = spaces.Dict(numbers=spaces.Sequence(NUMBER, stack=True))
        self.action_space = spaces.Discrete(most)
        self._counts, self._length = (fewest, most + 1), length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._age = 0
        return self._deal(), {}

    def step(self, action):
        reward = float(not len(self._numbers) or self._numbers[action] == self._numbers.max())
        self._age += 1
        return self._deal(), reward, False, self._age == self._length, {}

    def _deal(self):
        self._numbers = self.np_random.uniform(-1, 1, self.np_random.integers(*self._counts))
        return {"numbers": self._numbers[:, None].astype(np.float32)}


class AsBefore(gym.Env):
    """Shows -1 or 1 alone, then pays 4 for pointing at the same number among those two and 0."""

    observation_space = spaces.Dict(numbers=spaces.Sequence(NUMBER, stack=True))
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._cue, self._numbers = self.np_random.choice([-1, 1]), None
        return {"numbers": np.float32([[self._cue]])}, {}

    def step(self, action):
        is_over = self._numbers is not None
        reward = 4.0 * (is_over and self._numbers[action, 0] == self._cue)
        self._numbers = self.np_random.permutation(np.float32([[-1], [0], [1]]))
        return {"numbers": self._numbers}, reward, is_over, False, {}


class Everything(gym.Env):
    """Every kind of collection, often empty, and growing as the run goes on."""

    observation_space = spaces.Dict(
        clock=NUMBER,
        jobs=spaces.Sequence(spaces.Dict(size=NUMBER, kind=spaces.Discrete(3))),
        more=spaces.Tuple([spaces.Graph(NUMBER, spaces.Discrete(2)), spaces.Text(30)]),
    )

    def __init__(self, action_space=None):
        self.action_space = action_space or spaces.Discrete(3)
        self._steps = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe(), {}

    def step(self, action):
        self._steps += 1
        ends = self.np_random.random(2) < 0.1
        return self.observe(), self.np_random.normal(), ends[0], ends[1], {}

    def observe(self, most=None):
        rng = self.np_random
        jobs, nodes, edges, words = rng.integers(most or min(3 + self._steps // 4, 11), size=4)
        graph = spaces.GraphInstance(rng.random((nodes, 1), np.float32), None, None)
        if nodes and edges:
            links = rng.integers(nodes, size=(edges, 2))
            graph = graph._replace(edges=rng.integers(2, size=edges), edge_links=links)
        return {
            "clock": rng.random(1, np.float32),
            "jobs": tuple(
                {"size": rng.random(1, np.float32), "kind": rng.integers(3)} for _ in range(jobs)
            ),
            "more": (graph, " ".join(rng.choice(["go", "to", "red", "door"], words))),
        }


class JobThenMachine(gym.Env):
    """Pays 1 for the machine that is closest to the chosen job, of those that the job may use."""

    observation_space = spaces.Dict(
        jobs=spaces.Sequence(NUMBER, stack=True), machines=spaces.Sequence(NUMBER, stack=True)
    )
    action_space = spaces.Dict(job=spaces.Discrete(50), machine=spaces.Discrete(50))

    def __init__(self, most=5):
        self._most = most

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        rng = self.np_random
        counts = rng.integers(2, self._most + 1, 2)
        self.jobs, self.machines = (rng.uniform(-1, 1, (n, 1)).astype("f4") for n in counts)
        self.fits = rng.random(counts) < 0.7
        self.fits[0, 0] = True
        return {"jobs": self.jobs, "machines": self.machines}, {}

    def action_masks(self):
        return {"job": self.fits.any(1), "machine": self.fits}

    def step(self, action):
        fits = self.fits[action["job"]]
        assert fits[action["machine"]]
        gaps = np.where(fits, abs(self.machines[:, 0] - self.jobs[action["job"]]), np.inf)
        reward = float(action["machine"] == gaps.argmin())
        return self.reset()[0], reward, True, False, {}


class TwoPickers(ParallelEnv):
    """Two agents, each with a `Largest` of its own."""

    metadata = {}  # noqa: RUF012
    possible_agents = ("left", "right")

    def __init__(self):
        self._envs = {"left": Largest(0, 20), "right": Largest(0, 20)}

    def observation_space(self, agent):
        return self._envs[agent].observation_space

    def action_space(self, agent):
        return self._envs[agent].action_space

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        seeds = {"left": seed, "right": seed and seed + 1}
        seen = {agent: env.reset(seed=seeds[agent])[0] for agent, env in self._envs.items()}
        return seen, {agent: {} for agent in seen}

    def step(self, actions):
        results = [self._envs[agent].step(action) for agent, action in actions.items()]
        self.agents = [] if results[0][3] else self.agents
        return tuple(
            dict(zip(actions, column, strict=True)) for column in zip(*results, strict=True)
        )

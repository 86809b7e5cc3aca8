"""An entry's env, wrappers and normalisation."""

from typing import Any

import gymnasium as gym

from rlkit.config.rules import spell
from rlkit.errors import ConfigError
from rlkit.importers.env_ids import env_id, is_atari
from rlkit.importers.experiment import Experiment
from rlkit.importers.sb3.settings import Settings

# The modules that register the zoo's other envs, by a part of their ids.
_HOMES = {
    "NoVel": "rl_zoo3.import_envs",
    "BulletEnv": "pybullet_envs_gymnasium",
    "BulletDuckEnv": "pybullet_envs_gymnasium",
    "MiniGrid-": "minigrid",
    "Fetch": "gymnasium_robotics",
    "parking-": "highway_env",
}
_ATARI_WRAPPER = "stable_baselines3.common.atari_wrappers:AtariWrapper"


def take_env(name: str, theirs: Settings, result: Experiment) -> int:
    """Returns how many copies there are."""
    home = next((module for part, module in _HOMES.items() if part in name), None)
    ours, note = (f"{home}:{name}", f"it needs {home} installed") if home else env_id(name)
    if name == "CartPoleNoVel-v1":
        ours, note = "cartpole_no_velocity", "the velocities are left out, and not set to 0"
    result.put({"env.id": ours})
    result.notes += [f"env.id={ours}: {note}."] if note else []
    kwargs = theirs.carry("env_kwargs", "env.kwargs", {})
    wrappers = theirs.take("env_wrapper", [])
    wrappers = list(map(_wrapper, wrappers if isinstance(wrappers, list) else [wrappers]))
    if is_atari(name) and [wrapper["id"] for wrapper in wrappers] == [_ATARI_WRAPPER]:
        own = {"reward_clipping": False, "stack_num": theirs.take("frame_stack", 1)}
        own |= {"repeat_action_probability": 0.0} if "NoFrameskip" in name else {}
        result.put({"env.vectorize": "native", "env.clip_reward": 1, "env.kwargs": own | kwargs})
        result.notes.append("ALE preprocesses the frames, and an episode is a game, not a life.")
    else:
        result.set("env.wrappers", "env_wrapper", wrappers)
        theirs.carry("frame_stack", "model.frame_stack")
        for code in (wrapper["id"] for wrapper in wrappers if ":" in wrapper["id"]):
            result.notes.append(f"Training will import the wrapper {code}.")
    if isinstance(normalize := theirs.take("normalize", False), bool):
        normalize = dict.fromkeys(("norm_obs", "norm_reward"), normalize)
    options = Settings(normalize, result, "normalize.")
    options.carry("norm_obs", "env.normalize_obs", True)
    options.carry("norm_reward", "env.normalize_reward", True)
    options.close()
    return theirs.carry("n_envs", "sampler.num_envs_per_worker", 1)


def _wrapper(given: Any) -> dict[str, Any]:
    is_pair = isinstance(given, dict) and len(given) == 1
    path, options = next(iter(given.items())) if is_pair else (given, None)
    if not (isinstance(path, str) and "." in path and isinstance(options or {}, dict)):
        raise ConfigError(f"env_wrapper: {spell(given)} should be a dotted path, or path: options.")
    module, _, name = path.rpartition(".")
    is_standard = module.startswith("gymnasium.wrappers") and name in gym.wrappers.__all__
    return {"id": name if is_standard else f"{module}:{name}"} | (options or {})

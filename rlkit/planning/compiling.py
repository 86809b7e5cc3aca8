"""The choice between stepping an env in Python and compiling it."""

from collections.abc import Callable
from contextlib import ExitStack

from rlkit.config.keys import value_of
from rlkit.config.schema import Config
from rlkit.envs.compilation import Compilation, Compiler
from rlkit.envs.compiled import Obstacle
from rlkit.envs.info import EnvInfo
from rlkit.envs.native import EnvBuffers
from rlkit.envs.source import EnvSource
from rlkit.envs.vector.port import close_env
from rlkit.errors import ConfigError
from rlkit.planning.budget import Budget
from rlkit.planning.model import PolicySetup
from rlkit.seeding import OwnGenerators

# Compiling takes about as long as Python takes over this many steps of a simple env.
FEWEST_STEPS = 50_000


def plan_compilation(
    setup: PolicySetup, source: EnvSource, env: EnvInfo, load: Callable[[], Compiler]
) -> Compilation:
    """Try a spare copy, unless the config has already settled it."""
    config = setup.config
    if env.traits.is_native or config.data.is_only_source:
        return Compilation()
    is_required = config.env.compile is True
    obstacle = _in_the_config(config, env) or (None if is_required else _not_worth_it(setup))
    compilation = Compilation(None if obstacle else load(), obstacle, is_required)
    compilation.obstacle = obstacle = obstacle or _in_the_code(compilation, source, env)
    if is_required and obstacle:
        fix = obstacle.fix or "Remove the key to step it in Python."
        raise ConfigError(f"env.compile=true, but the env stays in Python: {obstacle}. {fix}")
    return compilation


def _in_the_config(config: Config, env: EnvInfo) -> Obstacle | None:
    sampler = config.sampler
    if config.env.compile is False:
        return Obstacle("env.compile=false")
    if config.env.is_batched:
        return Obstacle(f"with env.vectorize={config.env.vectorize} it steps its own copies")
    if env.traits.is_asynchronous:
        return Obstacle("it runs its own copies")
    if any(spec.env.observations.is_ragged for spec in env.policies):
        return Obstacle("its observations or its actions vary in size")
    if sampler.asked_workers and not sampler.on_ray:
        fix = "A compiled env needs none: remove the key, and set sampler.num_envs_per_worker."
        return Obstacle(f"sampler.num_workers={sampler.num_workers} asks for workers", fix=fix)
    return None


def _not_worth_it(setup: PolicySetup) -> Obstacle | None:
    config = setup.config
    if not config.fast_path:
        return Obstacle("fast_path=false")
    if Budget.of(config.stop).most_steps(value_of(config, setup.iteration_key)) < FEWEST_STEPS:
        what = f"a run of under {FEWEST_STEPS:,} steps would not gain by compiling it"
        return Obstacle(what, fix="env.compile=true compiles it all the same.")
    return None


def _in_the_code(compilation: Compilation, source: EnvSource, env: EnvInfo) -> Obstacle | None:
    codec = env.observations
    masks = 0 if codec.has_mask_key else codec.mask_size
    buffers = EnvBuffers.of(env.observation_space, env.action_space, 1, masks, env.info_keys)
    with OwnGenerators().active(), ExitStack() as opened:
        opened.callback(close_env, copy := source.make_copy())
        copy.reset(seed=0)
        outcome = compilation.compile([copy], env, buffers, keeps_infos=False)
    return outcome if isinstance(outcome, Obstacle) else None

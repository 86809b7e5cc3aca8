"""`command=evaluate`: play episodes with a saved policy."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace

from rlkit.config.schema import Config
from rlkit.envs.video import Camera
from rlkit.errors import ConfigError
from rlkit.job import find_source
from rlkit.loading import open_saved
from rlkit.models.actor import TorchActor
from rlkit.planning.machine import probe_machine
from rlkit.plugins.registry import Registry
from rlkit.runtime.run_dir import RunDir, write_json
from rlkit.sampling.evaluation import Evaluator, summarize
from rlkit.seeding import Stream, generator


def evaluate(asked: Config, named: Sequence[str], files: RunDir) -> float:
    if asked.checkpoint is None:
        raise ConfigError("command=evaluate needs checkpoint=RUN_DIR, or a checkpoint file.")
    saved = open_saved(asked.checkpoint)
    config = saved.config_with(asked, named, ["env.id", "env.wrappers", "model.custom_model"])
    camera, env_config = None, config.env
    if video := asked.evaluation.video:
        camera = Camera(video)
        env_config = replace(env_config, kwargs=env_config.kwargs | {"render_mode": "rgb_array"})
    source = find_source(env_config, Registry(config.plugins))
    env = source.describe()
    then, now = (
        (e.observations.shape, e.actions.choices, e.actions.width) for e in (saved.env, env)
    )
    if then != now:
        raise ConfigError(
            f"env.id={env_config.id} has the spaces {env.observation_space} and "
            f"{env.action_space}, but the policy was trained for {saved.env.observation_space} "
            f"and {saved.env.action_space}."
        )
    agent = saved.agent(config).to(probe_machine(config.device).device)
    actor = TorchActor(agent, generator(config.seed, Stream.EVALUATION))
    with camera or nullcontext():
        episodes = Evaluator(config, source, env, actor).play(camera)

    summary, path = summarize(episodes), files.path / "evaluation.json"
    each = {"returns": [e.total_reward for e in episodes], "lengths": [e.length for e in episodes]}
    write_json(path, summary | each)
    count, mean, deviation, length = summary.values()
    how = "deterministic" if config.evaluation.deterministic else "sampled"
    print(f"{count} {how} episodes of {length:.5g} steps: return {mean:.5g} +/- {deviation:.3g}")
    print(f"Results: {path}" + (f"\nVideo: {video}" if video else ""))
    return mean

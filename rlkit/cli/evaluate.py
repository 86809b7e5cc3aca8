"""`command=evaluate`: play episodes with a saved policy."""

from collections.abc import Sequence
from contextlib import closing, nullcontext
from dataclasses import replace

from rlkit.config.saved import overlaid
from rlkit.config.schema import Config
from rlkit.config.trust import ENV_CODE, MODEL_CODE
from rlkit.envs.source import EnvSource
from rlkit.envs.video import Camera, for_rendering
from rlkit.errors import quiet_exit_as_failure
from rlkit.execution.host import threads
from rlkit.inference.loading import Saved, open_asked
from rlkit.job import find_source, for_evaluation
from rlkit.logs.writer import LogWriter, check_recordable, require_new
from rlkit.messages import logger, rounded
from rlkit.planning.machine import probe_machine
from rlkit.plugins.commands import Invocation
from rlkit.plugins.registry import Registry
from rlkit.sampling.actors import deployed_actor
from rlkit.sampling.episodes import summarize
from rlkit.sampling.evaluation import Evaluator
from rlkit.seeding import Stream, derive_seed, generator
from rlkit.tracking.run_dir import RunDir, write_json
from rlkit.tracking.sweep import record_path
from rlkit.tracking.verdicts import likeliest_action_is_worse


@quiet_exit_as_failure()
def evaluate(invocation: Invocation) -> float:
    asked, named, files = invocation.config, invocation.keys, RunDir(invocation.directory)
    saved = open_asked(asked)
    config, camera = config_to_play(saved, asked, named), None
    if video := asked.evaluation.video:
        camera, config = Camera(video), for_rendering(config)

    device = probe_machine(config.device).device
    source = source_to_play(saved, config, device)
    copies = min(config.evaluation.num_envs, config.evaluation.episodes)
    env, actors = source.describe(copies, derive_seed(config.seed, Stream.EVALUATION)), []
    for spec in env.policies:
        name = saved.playing(spec, config.env.id)
        rng = generator(config.seed, Stream.EVALUATION)
        actors.append(deployed_actor(saved.network(name, config).to(device), rng))
    log = None
    if asked.data.record:
        check_recordable(env)
        require_new(record := record_path(asked.data.record, files, invocation.sweep))
        actors[0].model.keep_propensities()
        log = LogWriter(record, env, "certain" if config.evaluation.deterministic else "sampled")
    limit = nullcontext() if asked.num_threads == "auto" else threads(asked.num_threads)
    with closing(source), limit, camera or nullcontext(), log or nullcontext():
        played = Evaluator(config, source, env, actors).play(camera, log=log)

    summary, episodes, path = played.summary(), played.episodes, files.path / "evaluation.json"
    each = {"returns": [e.total_reward for e in episodes], "lengths": [e.length for e in episodes]}
    write_json(path, summary | each)
    names = "episodes", "return_mean", "return_std", "length_mean"
    count, mean, deviation, length = (summary[f"evaluation/{name}"] for name in names)
    how = "deterministic" if config.evaluation.deterministic else "sampled"
    spread = f"{rounded(mean, 5)} +/- {rounded(deviation, 3)}"
    print(f"{count} {how} episodes of {length:.5g} steps: return {spread}")
    for name in ("success_rate", "win_rate", "draw_rate", "loss_rate", *config.env.info_keys):
        if (value := summary.get(f"evaluation/{name}")) is not None:
            print(f"{name} {value:.5g}")
    is_as_trained = not (env.team or config.evaluation.env) and config.env == saved.config.env
    if config.evaluation.deterministic and is_as_trained:
        sampled = summarize(saved.content["episodes"], "episode/")
        if text := likeliest_action_is_worse(sampled | summary):
            logger.warning(text)
    print(f"Results: {path}" + (f"\nVideo: {video}" if video else ""))
    return mean


def config_to_play(saved: Saved, asked: Config, named: Sequence[str]) -> Config:
    """Return the saved config with its evaluation's env, and then the caller's changes."""
    config = for_evaluation(saved.config_with(asked, named, [*ENV_CODE, *MODEL_CODE]))
    if any(key.partition(".")[0] == "env" for key in named):  # the caller has the last word
        config = overlaid(config, asked, named, free=MODEL_CODE)
    if (
        saved.config.env.observation_space
        and config.env.id != saved.config.env.id
        and not saved.config.evaluation.env
    ):
        config = replace(config, env=replace(config.env, kwargs=asked.env.kwargs))
    return config


def source_to_play(saved: Saved, config: Config, device: str) -> EnvSource:
    for name in config.multi_agent.policies:
        saved.require_trust(name, ["player"])
    needs_state = {name: saved.state_need(name) for name in saved.policies}
    registry = Registry(config.plugins)
    return find_source(config, registry, needs_state, device, True, saved.is_float64)

"""`command=inspect`: a page of what a saved policy does."""

import os
import warnings
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.progress import track

from rlkit.atomic import unused_path, write_atomically
from rlkit.cli.estimate import logs_for
from rlkit.cli.evaluate import config_to_play, source_to_play
from rlkit.config.keys import DEFAULTS
from rlkit.config.schema import NO_ENV, Config
from rlkit.config.secrets import message_without_secrets, without_secrets
from rlkit.envs.info import EnvInfo, PolicySpec, require_playable
from rlkit.envs.source import EnvSource
from rlkit.envs.video import for_rendering
from rlkit.errors import ConfigError, quiet_exit_as_failure
from rlkit.execution.host import threads
from rlkit.inference.loading import Saved, open_asked
from rlkit.inspection.arena import Arena
from rlkit.inspection.contents import Contents, about_logs, about_trials
from rlkit.inspection.films import Film, film
from rlkit.inspection.logged import compare_with_logs
from rlkit.inspection.side import Side
from rlkit.inspection.trials import Trials, run_trials
from rlkit.messages import logger
from rlkit.planning.machine import probe_machine
from rlkit.plugins.commands import Invocation
from rlkit.report.page import page, paragraph, statement
from rlkit.seeding import OwnGenerators, Stream, derive_seed
from rlkit.tracking.abandoned import send_new_files
from rlkit.tracking.run_dir import RunDir

_COPIES = 25
"""Unless `evaluation.num_envs` is set. The model takes about as long for all as for one."""
_OF_PLAYING = "inspect.steps", "inspect.episodes", "inspect.video", "evaluation.", "seed"


@quiet_exit_as_failure()
def inspect(invocation: Invocation) -> None:
    asked, named = invocation.config, invocation.keys
    if asked.out and Path(asked.out).suffix.lower() != ".html":
        raise ConfigError(f"out={asked.out}: command=inspect writes a page. Name it NAME.html.")
    saved, out = open_asked(asked), unused_path(asked.out) if asked.out else None
    config = config_to_play(saved, asked, named)
    has_env, wants_logs = config.env.id != NO_ENV, "data.path" in named
    if not has_env and (unread := [key for key in named if key.startswith(_OF_PLAYING)]):
        raise ConfigError(f"{unread[0]}: the run has no env to play in. Set env.id, or remove it.")
    with threads(1), OwnGenerators().active():
        of_logs = []
        if wants_logs or config.data.is_only_source or not has_env:
            try:
                of_logs = [_compared_with_logs(saved, config, named)]
            except ConfigError as error:
                if wants_logs or not has_env:
                    raise
                logger.info(f"the page leaves out the logs. {error}")
        parts = [*([_played(saved, config, named)] if has_env else []), *of_logs]

    findings = [sentence for part in parts for sentence in part.findings]
    summary = [paragraph(_provenance(saved, invocation)), *map(statement, findings)]
    sections = {"Summary": summary} | {k: x for part in parts for k, x in part.sections.items()}
    run = RunDir(saved.run_dir) if saved.run_dir else None
    # The jobs of a multirun would write over each other.
    if run and (out or invocation.sweep or not os.access(run.path, os.W_OK)):
        run = None
    path = out or (run or RunDir(invocation.directory)).inspection(asked.policy)
    title = f"Inspection of {without_secrets(config.subject)}"
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, page(title, sections).encode())
    print(*findings, f"Page: {path}", sep="\n", flush=True)
    if run:
        send_new_files(run, asked.tracking)


def _provenance(saved: Saved, invocation: Invocation) -> str:
    steps = saved.content["progress"]["timesteps"]
    unit = "updates" if saved.config.data.is_only_source else "steps"
    trained = f", after {steps:,} {unit} of training" if steps else ""
    changed = [key for key in invocation.keys if key.startswith(("env.", "evaluation.", "data."))]
    changes = f" The command changed {', '.join(changed)}." if changed else ""
    return f"The policy is that of {without_secrets(str(saved.path))}{trained}.{changes}"


def _compared_with_logs(saved: Saved, config: Config, named: Sequence[str]) -> Contents:
    if config.data.path is None:
        raise ConfigError("command=inspect needs an env or logs. Set env.id or data.path.")
    name = saved.choose(saved.asked.policy)
    logs, held_out = logs_for(saved, config, name, named)
    side = Side(saved.network(name, config), saved.env(name), config)
    if side.network.outcomes_read not in ([], ["reward"]):
        raise ConfigError("command=inspect: the policy reads env.info_keys, which logs lack.")
    episodes, which = np.ones(len(logs.lengths), bool), "logged episodes"
    if held_out is not None and held_out.any():
        episodes, which = held_out, "held-out episodes"
    elif held_out is not None:
        which += " that it was trained on"
    return about_logs(side, compare_with_logs(side, logs, episodes), which, config.inspect.size)


def _played(saved: Saved, config: Config, named: Sequence[str]) -> Contents:
    copies, device = config.evaluation.num_envs, probe_machine(config.device).device
    if copies == DEFAULTS.evaluation.num_envs and "evaluation.num_envs" not in named:
        copies = _COPIES

    def described(config: Config) -> tuple[EnvSource, EnvInfo]:
        source = source_to_play(saved, config, device)
        return source, source.describe(copies, derive_seed(config.seed, Stream.EVALUATION))

    source, env = described(config)
    with closing(source):
        require_playable(env)
        if not env.traits.can_reset:
            raise ConfigError(
                f"command=inspect plays each episode several times, and env.id={config.env.id} "
                "has no reset(). Add one, or use command=evaluate."
            )
        sides = _sides(saved, config, env)
        arena = Arena(source, env, sides, copies, device, config.evaluation.deterministic)
        console = Console()
        is_hidden = config.quiet or not console.is_terminal
        progress = partial(track, description="playing", console=console, disable=is_hidden)
        trials = run_trials(arena, config.inspect, config.seed, progress)
        films = _films(arena, trials, config, lambda changed: described(changed)[0])
    contents = about_trials(arena, trials, config.inspect.size, films)
    if env.cast is not None:
        contents.findings.insert(0, _about_agents(env, sides, trials))
    return contents


def _sides(saved: Saved, config: Config, env: EnvInfo) -> list[Side]:
    """Return the inspected side, and then the others."""
    wanted, by_name = saved.asked.policy, {spec.name: spec for spec in env.policies}
    spec: PolicySpec = next(iter(env.trained_policies), env.policies[0])
    roles = spec.agents
    if env.cast is None:
        saved.choose(wanted)
    elif wanted in by_name and (spec := by_name[str(wanted)]):
        roles = spec.agents
    elif wanted is not None:
        found = [(x, (role,)) for x in env.policies for role in x.agents if str(role) == wanted]
        if not found:
            names = dict.fromkeys([*by_name, *(str(a) for x in env.policies for a in x.agents)])
            raise ConfigError(f"policy={wanted}: name one of {', '.join(names)}.")
        spec, roles = found[0]
    elif env.takes_turns:  # both seats of a game together would always earn 0
        roles = roles[:1]

    def side(spec: PolicySpec, roles: Sequence[object]) -> Side:
        name = saved.playing(spec, config.env.id)
        return Side(saved.network(name, config), saved.env(name), config, roles or (None,))

    rest = [(each, [role for role in each.agents if role not in roles]) for each in env.policies]
    return [side(spec, roles), *(side(each, own) for each, own in rest if own)]


def _about_agents(env: EnvInfo, sides: list[Side], trials: Trials) -> str:
    assert env.cast is not None
    if env.cast.is_shuffled:
        return f"It plays against {env.cast.players[0].name}, from seats that are drawn at random."
    ours, *others = sides
    said = (
        f"The return is that of {' + '.join(map(str, ours.roles))}, and nobody else is disturbed."
    )
    if len(ours.roles) > 1 and not any(episode.total for episode in trials.steps.episodes):
        return f"{said} If their rewards cancel out, inspect one: policy={ours.roles[0]}."
    return said + (f" For another agent, set policy={others[0].roles[0]}." if others else "")


def _films(
    arena: Arena, trials: Trials, config: Config, source_for: Callable[[Config], EnvSource]
) -> dict[int, Film] | str:
    """Return the typical episodes' films, or why there are none."""
    if not config.inspect.video:
        return "inspect.video is false"
    if arena.source.fixed_copies:
        return "a process can have only one such env"
    modes = arena.metadata.get("render_modes")
    if modes and "rgb_array" not in modes:
        return "the env does not render in rgb_array mode"
    episodes = {index: trials.steps.episodes[index] for index in trials.steps.typical().values()}
    try:
        with (
            warnings.catch_warnings(action="ignore"),  # about modes that the env does not list
            closing(source_for(for_rendering(config))) as source,
        ):
            return film(arena, source, trials.seeds, episodes)
    except Exception as error:  # a missing library or screen should not cost the rest of the page
        if not modes:
            return "the env does not render"
        reason = message_without_secrets(f"rendering failed with {type(error).__name__}: {error}")
        logger.info(f"the page has no video, since {reason}")
        return reason.rstrip(". \n")

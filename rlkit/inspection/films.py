"""Films of episodes, as animated images that a page can hold."""

import io
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from PIL import Image

from rlkit.envs.source import EnvSource
from rlkit.inspection.arena import Arena
from rlkit.inspection.games import Episode, Games

_MOST_FRAMES, _MOST_BATCHED_FRAMES, _LONGEST_SIDE = 100, 40, 400
_SHORTEST_FRAME_MS, _LONGEST_FRAME_MS = 40, 400


class Film(NamedTuple):
    """One episode, played again."""

    webp: bytes
    every: int
    """How many steps lie between two frames."""
    episode: Episode


def film(
    arena: Arena, rendering: EnvSource, seeds: Sequence[int], episodes: Mapping[int, Episode]
) -> dict[int, Film]:
    """Film these episodes, by their index among the seeds. `rendering` makes envs that can.

    Each one's whole wave is played again: beside other rows, a model rounds otherwise, and a
    chaotic env would then give another episode.
    """
    films, rate = {}, arena.metadata.get("render_fps") or 30
    is_batched = arena.source.config.is_batched  # and so draws all of its copies for each frame
    most = _MOST_BATCHED_FRAMES if is_batched else _MOST_FRAMES
    for wave in arena.waves(seeds):
        copies = {wave.index(seeds[index]): index for index in episodes if seeds[index] in wave}
        if not copies:
            continue
        every = {copy: -(-len(episodes[i].rewards) // most) for copy, i in copies.items()}
        if is_batched:
            every = dict.fromkeys(every, max(every.values()))
        frames: dict[int, list[Image.Image]] = {copy: [] for copy in copies}
        with arena.games(dict.fromkeys(copies, rendering)) as games:
            played = arena.play_wave(games, wave, watch=partial(_shoot, every, frames))
        for copy, index in copies.items():
            webp = _animated(frames[copy], 1000 * every[copy] / rate)
            films[index] = Film(webp, every[copy], played[copy])
    return films


def _shoot(
    every: dict[int, int], frames: dict[int, list[Image.Image]], games: Games, played: list[Episode]
) -> None:
    due = [
        copy
        for copy, own in frames.items()
        if not (played[copy].ending or len(played[copy].rewards) % every[copy])
        and len(own) < _MOST_FRAMES
    ]
    for copy, frame in zip(due, games.render(due) if due else (), strict=True):
        if not isinstance(frame, np.ndarray):
            raise TypeError(f"render() returned {type(frame).__name__}, and not an array")
        is_a_share = frame.dtype.kind == "f" and frame.max() <= 1
        image = Image.fromarray((frame * 255 if is_a_share else frame).astype(np.uint8))
        scale, own = _LONGEST_SIDE / max(image.size), frames[copy]
        width, height = own[0].size if own else (max(1, round(x * scale)) for x in image.size)
        method = Image.Resampling.NEAREST if scale > 1 else Image.Resampling.BOX
        own.append(image.convert("RGB").resize((width, height), method))


def _animated(frames: list[Image.Image], frame_ms: float) -> bytes:
    duration = int(np.clip(frame_ms, _SHORTEST_FRAME_MS, _LONGEST_FRAME_MS))
    durations = [duration] * (len(frames) - 1) + [1000]  # a pause shows where it ends
    options = {"append_images": frames[1:], "duration": durations, "quality": 70, "method": 0}
    frames[0].save(buffer := io.BytesIO(), "WEBP", save_all=True, **options)
    return buffer.getvalue()

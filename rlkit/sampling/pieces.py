"""A track's new rows, on their way to a track in another process."""

from typing import NamedTuple

import numpy as np

from rlkit.sampling.episodes import Episode
from rlkit.sampling.track import Track


class Piece(NamedTuple):
    taken: np.ndarray
    columns: dict[str, np.ndarray]
    """Lane after lane: the rows taken, and the one that holds the next observation."""
    final_obs: dict[tuple[int, int], np.ndarray]
    """By lane and row, with rows counted from the start of the batch."""
    episodes: list[Episode]


def cut_piece(track: Track, episodes: list[Episode]) -> Piece:
    tape, slots = track.tape, _new_slots(track, track.lanes, track.taken)
    return Piece(
        track.taken,
        {name: column.take(slots, axis=0) for name, column in tape.columns.items()},
        {(lane, row - track.start[lane]): obs for (lane, row), obs in tape.final_obs.items()},
        episodes,
    )


def paste_piece(piece: Piece, track: Track, first_lane: int) -> None:
    lanes = first_lane + np.arange(len(piece.taken))
    track.reserve(int(piece.taken.max()))
    track.tape.write(_new_slots(track, lanes, piece.taken), piece.columns)
    track.tape.cursor[lanes] += piece.taken
    for (lane, row), obs in piece.final_obs.items():
        track.tape.final_obs[lanes[lane], track.start[lanes[lane]] + row] = obs
    track.episodes.adopt(piece.episodes, first_lane)


def _new_slots(track: Track, lanes: np.ndarray, taken: np.ndarray) -> np.ndarray:
    counts = taken + 1
    firsts = track.start[lanes] + counts - np.cumsum(counts)
    rows = np.arange(counts.sum()) + np.repeat(firsts, counts)
    return track.tape.slots(np.repeat(lanes, counts), rows)

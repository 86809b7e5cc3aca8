"""Shards: a collector's new rows, packed for a collector in another process."""

from typing import NamedTuple

import numpy as np

from rlkit.sampling.collector import Collector
from rlkit.sampling.episodes import Episode


class Shard(NamedTuple):
    """The rows that one worker has collected."""

    taken: np.ndarray
    columns: dict[str, np.ndarray]
    """Lane after lane: the rows taken, and the one that holds the next observation."""
    final_obs: dict[tuple[int, int], np.ndarray]
    """By lane and row, with rows counted from the start of the batch."""
    episodes: list[Episode]


def cut_shard(collector: Collector, episodes: list[Episode]) -> Shard:
    taken = collector.taken - collector.held
    tape, slots = collector.tape, _new_slots(collector, collector.lanes, taken)
    return Shard(
        taken,
        {name: column.take(slots, axis=0) for name, column in tape.columns.items()},
        {(lane, row - collector.start[lane]): obs for (lane, row), obs in tape.final_obs.items()},
        episodes,
    )


def paste_shard(shard: Shard, collector: Collector, first_lane: int) -> None:
    lanes = first_lane + np.arange(len(shard.taken))
    collector.reserve(int(shard.taken.max()))
    collector.tape.write(_new_slots(collector, lanes, shard.taken), shard.columns)
    collector.tape.cursor[lanes] += shard.taken
    for (lane, row), obs in shard.final_obs.items():
        collector.tape.keep_final_obs(lanes[lane], collector.start[lanes[lane]] + row, obs)
    collector.episodes.adopt(shard.episodes, first_lane)


def _new_slots(collector: Collector, lanes: np.ndarray, taken: np.ndarray) -> np.ndarray:
    counts = taken + 1
    firsts = collector.start[lanes] + counts - np.cumsum(counts)
    rows = np.arange(counts.sum()) + np.repeat(firsts, counts)
    return collector.tape.slots(np.repeat(lanes, counts), rows)

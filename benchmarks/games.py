"""Self-play on board games: `python -m benchmarks.games [EXPERIMENT ...] [pool]`.

With `bitbully` installed, a perfect solver also judges the moves of connect four.
"""

import argparse
import csv
import os
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import rlkit
from benchmarks import solver
from benchmarks.commands import results, seconds_for

_DIRECTIONS = (0, 1), (1, 0), (1, 1), (1, -1)
_EXPERIMENTS = "tic_tac_toe", "connect_four"
_ON_ONE_CORE = "tracking.enabled=false", "num_threads=1", "sampler.num_workers=0"


def takes_or_blocks(observation: Any, action_mask: np.ndarray, rng: np.random.Generator) -> int:
    """Connect four: win now if it can, or else stop the other from doing so, or else anything."""
    board, legal = observation["observation"], rng.permutation(np.flatnonzero(action_mask)).tolist()
    landing = (5 - board.sum((0, 2))).tolist()
    for stones in (board[..., 0].tolist(), board[..., 1].tolist()):
        for column in legal:
            if _makes_four(stones, landing[column], column):
                return column
    return legal[0]


def _makes_four(stones: list[list[int]], row: int, column: int) -> bool:
    def run(down: int, right: int) -> int:
        r, c, length = row + down, column + right, 0
        while 0 <= r < 6 and 0 <= c < 7 and stones[r][c]:
            r, c, length = r + down, c + right, length + 1
        return length

    return any(run(down, right) + run(-down, -right) >= 3 for down, right in _DIRECTIONS)


def play(home: str, table: str, *arguments: str) -> list[dict[str, str]]:
    with TemporaryDirectory() as out:
        seconds_for(home, "command=tournament", *arguments, f"hydra.run.dir={out}")
        return list(csv.DictReader(Path(out, table).read_text().splitlines()))


def against(home: str, run: str, player: str, outcome: str) -> str:
    """Of 1,000 games from each seat, with the likeliest action."""
    rules = "tournament.games=1000", "tournament.deterministic=true"
    first, second = play(home, "matches.csv", f"tournament.players=[{run},{player}]", *rules)
    opposite = {"wins": "losses", "losses": "wins"}[outcome]
    return f"{int(first[outcome]) / 1000:.1%}, {int(second[opposite]) / 1000:.1%}"


def cpu_minutes() -> float:
    """Of the commands that have ended."""
    times = os.times()
    return (times.children_user + times.children_system) / 60


def learn(home: str, game: str, seed: int, changes: list[str]) -> str:
    run, before = f"{game}_{seed}", cpu_minutes()
    arguments = f"+experiment={game}", f"seed={seed}", f"hydra.run.dir={run}", *changes
    seconds_for(home, *arguments, *_ON_ONE_CORE)
    last = results(Path(home, run))[-1]
    cells = [game, str(seed), f"{last['timesteps_total']:,}", f"{cpu_minutes() - before:.1f}"]
    if game == "tic_tac_toe":
        return f"| {' | '.join(cells)} | {against(home, run, 'random', 'losses')} |"
    cells.append(against(home, run, "benchmarks.games:takes_or_blocks", "wins"))
    if find_spec("bitbully"):
        share = solver.mistakes(rlkit.load_policy(Path(home, run)).act_batch)
        cells.append(f"{share:.1%}, minimax {solver.mistakes_of_minimax():.1%}")
    return f"| {' | '.join(cells)} |"


def pool(home: str) -> str:
    def rate(size: int, turn: int) -> float:
        run, league = f"pool_{size}_{turn}", "multi_agent.self_play"
        keys = f"{league}.pool_size={size}", f"{league}.snapshot_every=1", "stop.iterations=30"
        game = "+experiment=connect_four", f"{league}.enabled=true"
        seconds_for(home, *game, *keys, f"hydra.run.dir={run}", *_ON_ONE_CORE)
        return median(row["time/steps_per_s"] for row in results(Path(home, run))[21:])

    ratios = sorted(rate(20, turn) / rate(0, turn) for turn in range(3))
    return "A pool of 20 against none: {1:.2f} of the speed ({0:.2f} to {2:.2f})".format(*ratios)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=[*_EXPERIMENTS, "pool"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--set", nargs="+", default=[], help="changes to the experiments")
    arguments = parser.parse_args()
    with TemporaryDirectory() as home:
        for part in arguments.parts:
            for seed in arguments.seeds if part != "pool" else ():
                print(learn(home, part, seed, arguments.set), flush=True)
        if "pool" in arguments.parts:
            print(pool(home))


if __name__ == "__main__":
    main()

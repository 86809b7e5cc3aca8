"""`command=tournament`: rate checkpoints and scripted players by their games with each other."""

from dataclasses import replace

import numpy as np
from rich.console import Console
from rich.progress import track

from rlkit.atomic import write_atomically
from rlkit.config.schema import Config
from rlkit.config.trust import ENV_CODE
from rlkit.errors import ConfigError, quiet_exit_as_failure
from rlkit.execution.host import threads
from rlkit.inference.loading import open_saved
from rlkit.inference.tournament import Entrant, Tournament, ladder
from rlkit.plugins.commands import Invocation
from rlkit.report.exports import rows_as_csv
from rlkit.report.standings import Standings
from rlkit.tracking.run_dir import RunDir


@quiet_exit_as_failure()
def hold_tournament(invocation: Invocation) -> None:
    asked, named, files = invocation.config, invocation.keys, RunDir(invocation.directory)
    entrants = _entrants(asked)
    config, saved = asked, [entrant.saved for entrant in entrants if entrant.saved]
    if saved:  # the first checkpoint says which game it is
        config = replace(saved[0].config_with(asked, named, ENV_CODE), seed=asked.seed)
    count = len(entrants)
    results = np.zeros((count, count, 3), int)
    with threads(1):
        matches, console = Tournament(config, entrants).matches(), Console()
        is_hidden = config.quiet or not console.is_terminal
        for first, second, counts in track(
            matches, "playing", count * (count - 1), console=console, disable=is_hidden
        ):
            results[first, second] = counts

    may_repeat = config.tournament.deterministic and len(saved) > 1
    standings = Standings([entrant.name for entrant in entrants], results, may_repeat)
    title = f"{count} players on {config.env.id}, in {results.sum():,} games"
    outputs = {
        "tournament.html": standings.page(title).encode(),
        "ratings.csv": rows_as_csv(standings.rating_rows()),
        "matches.csv": rows_as_csv(standings.match_rows()),
    }
    for name, content in outputs.items():
        write_atomically(files.path / name, content)
    for row in standings.rating_rows():
        print(f"{row['rating']:>6}  [{row['low']}, {row['high']}]  {row['player']}")
    print(standings.conclusion())
    print(f"Results: {files.path / 'tournament.html'}")


def _entrants(asked: Config) -> list[Entrant]:
    entrants = [*ladder(open_saved(asked.checkpoint, asked))] if asked.checkpoint else []
    entrants += (Entrant.named(player, asked) for player in asked.tournament.players)
    if len(entrants) < 2:
        raise ConfigError(
            "command=tournament needs two players or more. Give "
            "'tournament.players=[random,RUN_DIR]', or checkpoint=RUN_DIR of a self-play run."
        )
    taken: set[str] = set()
    for entrant in entrants:
        while entrant.name in taken:
            entrant.name += "'"
        taken.add(entrant.name)
    return entrants

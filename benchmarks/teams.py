"""Multi-agent learning on MPE's simple_spread: `python -m benchmarks.teams [--seeds ...]`.

It prints the final returns beside a random policy's, and draws the curves of docs/agents.md.
"""

import argparse
from statistics import fmean, stdev

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from mpe2.simple_spread_v4 import parallel_env

from benchmarks.commands import ROOT
from benchmarks.learning import HEADER, histories, table_row

RUNS = {
    "MAPPO": "+experiment=spread_mappo",
    "FACMAC, an update per episode": "+experiment=spread_facmac_episode",
    "FACMAC, an update per step": "+experiment=spread_facmac_step",
}
RANDOM_EPISODES = 500


def random_returns(continuous: bool) -> list[float]:
    env, returns = parallel_env(continuous_actions=continuous), []
    for seed, agent in enumerate(env.possible_agents):
        env.action_space(agent).seed(seed)
    for seed in range(RANDOM_EPISODES):
        env.reset(seed=seed)
        returns.append(0.0)
        while env.agents:
            rewards = env.step({a: env.action_space(a).sample() for a in env.agents})[1]
            returns[-1] += sum(rewards.values())
    return returns


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    seeds = parser.parse_args().seeds
    figure = Figure(figsize=(8, 4), layout="constrained")
    axes = figure.subplots()
    print(HEADER)
    for index, (label, run) in enumerate(RUNS.items()):
        print(table_row(run, runs := histories(run, seeds)), flush=True)
        for rows in runs:
            curve = zip(
                *((r["timesteps_total"], r["episode/return_mean"]) for r in rows), strict=True
            )
            axes.plot(
                *curve, color=f"C{index}", linewidth=1, label=label if rows is runs[0] else None
            )
    for kind, style in (("discrete", "--"), ("continuous", ":")):
        returns = random_returns(continuous=kind == "continuous")
        error = stdev(returns) / RANDOM_EPISODES**0.5
        print(f"Random {kind} actions: {fmean(returns):.1f}, with a standard error of {error:.1f}")
        axes.axhline(fmean(returns), color="grey", linestyle=style, label=f"random {kind} actions")
    axes.set(xlabel="env steps", ylabel="team return, mean of the latest 100 episodes")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.legend(frameon=False)
    figure.savefig(ROOT / "docs/images/spread.png", dpi=100)


if __name__ == "__main__":
    main()

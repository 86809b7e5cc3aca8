"""Final training returns over seeds.

python -m benchmarks.learning --seeds 0 1 2 -- +experiment=pendulum [key=value ...]
"""

import argparse
from statistics import median
from tempfile import TemporaryDirectory

import rlkit


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("overrides", nargs="+")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options = parser.parse_args()
    print(*options.overrides)
    returns = []
    for seed in options.seeds:
        with TemporaryDirectory() as directory:
            overrides = [*options.overrides, f"seed={seed}", "quiet=true", "tracking.enabled=false"]
            result = rlkit.train(overrides=overrides, run_dir=directory)
        last = result.metrics
        returns.append(last["episode/return_mean"])
        print(
            f"  seed {seed}: return {returns[-1]:.5g} at step {last['timesteps_total']:,} "
            f"after {last['time/total_s']:.0f} s ({result.stop_reason})",
            flush=True,
        )
    print(f"  median: {median(returns):.5g}")


if __name__ == "__main__":
    main()

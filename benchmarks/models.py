"""Published models' gradients, compiled and eager: `python -m benchmarks.models [MODEL ...]`."""

import argparse
from collections.abc import Callable
from functools import partial
from time import thread_time

import torch
from torch import Tensor, nn

from benchmarks.published import MODELS
from rlkit.execution.native.program import Program
from rlkit.execution.recording import Recording

ROUNDS = 5


def backward(model: nn.Module, inputs: Tensor) -> None:
    model.zero_grad()
    model(inputs).square().mean().backward()


def milliseconds(step: Callable[[], None]) -> float:
    started = thread_time()
    step()
    return 1000 * (thread_time() - started)


def table_row(name: str, longest: int) -> str:
    """Eager torch gets the better of its two layouts, on one thread."""
    make, shape = MODELS[name]
    inputs = torch.rand(*shape)
    step = partial(backward, make(shape[1:]), inputs)
    program = Program(Recording(step))
    steps: list[Callable[[], None]] = [program, step]
    if inputs.ndim == 4:
        turned = inputs.contiguous(memory_format=torch.channels_last)
        steps.append(partial(backward, make(shape[1:]), turned))
    rounds = [[milliseconds(each) for each in steps] for _ in range(ROUNDS)]
    ours, *eager = map(min, zip(*rounds, strict=True))
    left = ", ".join(sorted({call.operator for call in program.left_to_torch()}))
    times = " | ".join(f"{time:.1f}" for time in (ours, eager[0], min(eager)))
    timed = zip(program.seconds_by_task(), map(str, program.tasks), strict=True)
    profile = [f"\n{1000 * time:8.2f} ms  {task}" for time, task in sorted(timed)[::-1][:longest]]
    return f"| {name} | {times} | **{min(eager) / ours:.2f}** | {left} |{''.join(profile)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=f"any of {', '.join(MODELS)}")
    parser.add_argument("--profile", type=int, default=0, help="how many tasks to list")
    options = parser.parse_args()
    torch.set_num_threads(1)
    print(
        "| model | ms | eager | in its better layout | lead | left to torch |",
        "|---" * 6 + "|",
        sep="\n",
    )
    for name in options.models or MODELS:
        print(table_row(name, options.profile), flush=True)


if __name__ == "__main__":
    main()

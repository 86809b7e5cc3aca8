"""Recording a training step once, to replay it without Python."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

Step = Callable[[], None]

_WARM_UP_STEPS = 3


def capture_cuda_graph(step: Step, changing: Sequence[Tensor]) -> Step:
    """A function that does what `step` does. `changing` lists the tensors that `step` writes to.

    Libraries set themselves up on their first calls, which cannot be captured, so `step` really
    runs a few times first. Its effects are then undone in place, where the graph points.
    """
    before = [tensor.clone() for tensor in changing]
    with torch.cuda.device(changing[0].device):
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(_WARM_UP_STEPS):
                step()
        torch.cuda.current_stream().wait_stream(stream)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=stream):
            step()
    for tensor, saved in zip(changing, before, strict=True):
        tensor.copy_(saved)
    return graph.replay

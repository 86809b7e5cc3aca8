"""`device=auto` beside a GPU: an estimate of which device makes one update sooner."""

from rlkit.envs.info import PolicySpec
from rlkit.planning import memory
from rlkit.planning.model import PolicySetup, encoder_name
from rlkit.planning.plan import PolicyPlan
from rlkit.planning.replay import ReplayPlan

# Microseconds, fitted to native code, CUDA graphs and eager torch in docs/benchmarks.md. Below
# the sizes at which the GPU wins anyway, its time is all launches.
_CPU_FOR_A_MILLION_MULTIPLY_ADDS = 75
_CPU_OVERHEAD = {"native": 0, "torch": 1100}
_GPU_UPDATE = {"cuda_graph": 300, "torch": 3700}
# Not fitted: the launches of one step of an LSTM, and of a round trip for an action.
_GPU_LSTM_STEP = {"cuda_graph": 40, "torch": 150}
_GPU_ACTING = 100


def faster_device(
    setup: PolicySetup, spec: PolicySpec, on_cpu: PolicyPlan, on_gpu: PolicyPlan
) -> tuple[bool, str]:
    """Whether that is the GPU, and why."""
    config, learning = setup.config, on_cpu.learning
    settled = {
        "the env is made on the device": config.env.vectorize == "tensor",
        "there are several learners": config.num_learners > 1,
        f"precision={config.precision}": config.precision != "float32",
        "a custom model's size is unknown": config.model.custom_model is not None,
        "the model has convolutions": encoder_name(config.model, spec.env) == "cnn",
    }
    if reason := next((reason for reason, holds in settled.items() if holds), None):
        return True, reason
    heads = setup.algorithm.policy
    # Passes through a tower, forward and backward, where a forward one counts a third.
    passes = {"actor_critic": 1 if config.model.shares_trunk else 2, "q": 5 / 3}.get(heads, 6)
    rows = learning.draw_rows if isinstance(learning, ReplayPlan) else learning.minibatch_size
    work = rows * passes * memory.tower_weights(config.model, spec.env) / 1e6
    cpu = _CPU_OVERHEAD[on_cpu.paths.learner] + _CPU_FOR_A_MILLION_MULTIPLY_ADDS * work
    backend = on_gpu.paths.learner
    gpu = _GPU_UPDATE[backend] * max(1, passes / 3) + _GPU_ACTING * (heads != "actor_critic")
    gpu += _GPU_LSTM_STEP[backend] * config.model.use_lstm * config.model.max_seq_len
    return (
        gpu < cpu,
        f"an update takes about {cpu / 1e3:.2g} ms on the CPU, {gpu / 1e3:.2g} on the GPU",
    )

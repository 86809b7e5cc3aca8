import jax
from rejax import PPO

from benchmarks.contestants import rate
from benchmarks.workloads import GRAD_CLIP, LEARNING_RATE, Workload


def run(work: Workload, threads: int, seconds: float, device: str) -> float:
    """XLA chooses its own threads. The env is gymnax's, and the minibatches divide the batch."""
    algorithm = PPO.create(
        env="CartPole-v1" if work.env == "tensor_cartpole" else work.env,
        agent_kwargs={"hidden_layer_sizes": work.hiddens, "activation": "tanh"},
        num_envs=work.copies,
        num_steps=work.steps,
        num_epochs=work.epochs,
        num_minibatches=-(-work.batch // work.minibatch),
        learning_rate=LEARNING_RATE,
        max_grad_norm=GRAD_CLIP,
    )
    state, iteration = (
        algorithm.init_state(jax.random.PRNGKey(0)),
        jax.jit(algorithm.train_iteration),
    )
    state = iteration(state)  # its types settle in the first call, so the second compiles again

    def iterate() -> int:
        nonlocal state
        state = jax.block_until_ready(iteration(state))
        return work.batch

    return rate(iterate, seconds)

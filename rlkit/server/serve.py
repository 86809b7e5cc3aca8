"""`command=serve`: answers the protocol with a trained policy."""

import signal
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext

import torch

import rlkit
from rlkit.server.external import External
from rlkit.server.player import Player

_WAIT_S = 0.25


def serve(
    invocation: rlkit.Invocation,
    host: str = "127.0.0.1",
    max_episodes: int = 1024,
    episode_timeout_s: float = 60.0,
    max_request_bytes: int = 2**20,
) -> None:
    config = invocation.config
    if config.checkpoint is None:
        raise rlkit.ConfigError("command=serve needs checkpoint=RUN_DIR, or a checkpoint file.")
    if type(max_episodes) is not int or not 0 < max_episodes <= 2**16:
        raise rlkit.ConfigError("command_config.max_episodes should be from 1 to 65,536.")
    policy = rlkit.load_policy(
        config.checkpoint, policy=config.policy, trust_code=config.trust_code, adapt=False
    )
    policy.limit_items(config.env.max_items if "env.max_items" in invocation.keys else None)
    spaces = policy.observation_space, policy.action_space
    limits = episode_timeout_s, max_request_bytes
    server = External(*spaces, host, config.port, *limits, policy.takes_action_masks)
    server.slack = None  # a fixed policy keeps no statistics
    is_deterministic, log = config.evaluation.deterministic, None
    if config.data.record:
        log = policy.record(config.data.record, deterministic=is_deterministic, append=True)
    policy.reserve(max_episodes)
    torch.set_num_threads(1)  # its other threads would take the server's core while they spin
    player = Player(policy, server, log, is_deterministic)
    with _signals_noted() as signals, log or nullcontext():
        with closing(server):
            server.start(max_episodes, 0, policy.check)
            while not signals:
                player.answer(player.take_in(server.receive(_WAIT_S)))
        player.take_in(server.receive(0))  # an episode's last step is answered before it gets here
        player.abandon_all()
    raise KeyboardInterrupt


@contextmanager
def _signals_noted() -> Iterator[list[int]]:
    """Put the first signal to stop into the list, so that it comes between two batches."""
    noted: list[int] = []

    def note(number: int, frame: object) -> None:
        if noted:
            raise KeyboardInterrupt
        noted.append(number)

    numbers = [signal.SIGINT, signal.SIGTERM]
    hang_up = getattr(signal, "SIGHUP", None)
    if hang_up and signal.getsignal(hang_up) is signal.SIG_DFL:  # nohup ignores it
        numbers.append(hang_up)
    previous = {number: signal.signal(number, note) for number in numbers}
    try:
        yield noted
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)

"""Python processes that start with the large libraries already imported.

Importing torch takes longer than most commands that the tests run. So a server imports the
libraries once, and forks for each command. It imports nothing of rlkit's. A child joins its threads
and runs its exit handlers, which those of `multiprocessing` do not.
"""

import atexit
import gc
import json
import os
import runpy
import signal
import socket
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType

IS_AVAILABLE = sys.platform == "linux"  # macOS's libraries do not survive a fork
_LIBRARIES = (
    *("torch", "torch._dynamo", "gymnasium", "hydra", "llvmlite.binding", "rich.console"),
    *("pandas", "pyarrow.parquet", "scipy.stats", "matplotlib.figure", "onnxscript.optimizer"),
)
_ENVIRONMENT = dict(os.environ)  # before any test has changed it


def run(arguments, env, timeout):
    """Like `subprocess.run` of Python with `-m MODULE ...` or `-c CODE ...`, capturing its text."""
    requests, replies = _server(env["PYTHONPATH"])
    readers, writers = zip(os.pipe(), os.pipe(), strict=True)
    socket.send_fds(requests, [json.dumps([arguments, str(Path.cwd()), env]).encode()], writers)
    for writer in writers:
        os.close(writer)
    child = int(replies.readline())
    with ThreadPoolExecutor() as threads:
        results = [threads.submit(replies.readline), *(threads.submit(_read, x) for x in readers)]
        try:
            if wait(results, timeout).not_done:
                raise subprocess.TimeoutExpired(arguments, timeout)
        finally:
            if not results[0].done():
                os.kill(child, signal.SIGKILL)
    status, stdout, stderr = (result.result() for result in results)
    return subprocess.CompletedProcess(arguments, int(status), stdout, stderr)


def _read(descriptor):
    with os.fdopen(descriptor, encoding="utf-8") as pipe:
        return pipe.read()


@cache
def _server(path):
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        starter = subprocess.Popen(
            [sys.executable, "-P", __file__],
            env=_ENVIRONMENT | {"PYTHONPATH": path},
            cwd="/",
            stdin=theirs,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
    starter.wait()
    said = []
    while (line := starter.stdout.readline()) != "ready\n":
        assert line, f"the server has ended: {''.join(said)}"
        said.append(line)
    return ours, starter.stdout


def _serve():
    """Return a request in each child. The server itself ends with the tests' process."""
    if os.fork():  # so that it is not among the children that tests expect to be gone
        os._exit(0)
    for name in _LIBRARIES:
        with suppress(ModuleNotFoundError):
            import_module(name)
    gc.freeze()
    print("ready", flush=True)
    with socket.socket(fileno=os.dup(0)) as requests:
        while (received := socket.recv_fds(requests, 2**20, 2))[0]:
            request, pipes, *_ = received
            # Python warns of the idle threads of BLAS and Arrow, which prepare for a fork.
            with warnings.catch_warnings(action="ignore"):
                child = os.fork()
            if not child:
                return *json.loads(request), pipes
            for pipe in pipes:
                os.close(pipe)
            print(child, flush=True)
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
    os._exit(0)


def _become(arguments, directory, env, pipes):
    for number, descriptor in enumerate([os.open(os.devnull, os.O_RDONLY), *pipes]):
        os.dup2(descriptor, number)
        os.close(descriptor)
    os.chdir(directory)
    os.environ.clear()
    os.environ.update(env)
    # Or a run that depended on unseeded generators would seem to repeat.
    sys.modules["numpy"].random.seed()
    sys.modules["torch"].default_generator.seed()
    flag, program, *rest = arguments
    sys.orig_argv, sys.argv = [sys.executable, *arguments], [flag, *rest]
    sys.path.insert(0, directory if flag == "-m" else "")
    main = sys.modules["__main__"] = ModuleType("__main__")
    if flag == "-m":
        runpy.run_module(program, run_name="__main__", alter_sys=True)
    else:
        exec(compile(program, "<string>", "exec"), vars(main))


def _leave():
    """Taking the libraries apart would take longer than many commands."""
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


if __name__ == "__main__":
    atexit.register(_leave)  # first, so that it runs last
    status = 1
    try:
        _become(*_serve())
        status = 0
    except SystemExit as request:
        status = request.code if isinstance(request.code, int) else int(request.code is not None)
        raise

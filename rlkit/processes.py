"""Starting and ending rlkit's own child processes, on POSIX systems and on Windows."""

import ctypes
import gc
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from io import TextIOWrapper
from threading import Thread
from typing import Any

_PR_SET_PDEATHSIG = 1
_LOOK_S = 0.2


def prepare_for_commands() -> None:
    """Set up a process that runs commands: the command line's, or one that it hands jobs to."""
    gc.set_threshold(50_000)  # or importing torch spends a good part of its time collecting
    if isinstance(sys.stdout, TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # redirected on Windows, it is not UTF-8


def start_python(
    *arguments: object, handles: Sequence[int] = (), is_detached: bool = False, **options: Any
) -> "subprocess.Popen[Any]":
    """Start a fresh interpreter, out of reach of the terminal's Ctrl-C.

    A fork would copy CUDA's state, and multiprocessing's spawn would run the user's script again.

    Args:
        arguments: Python's.
        handles: The descriptors, or on Windows the handles, that it is to have under their numbers.
        is_detached: Whether it has no use for the terminal, and must outlive its window.
        options: For `subprocess.Popen`.
    """
    if sys.platform == "win32":
        for handle in handles:
            os.set_handle_inheritable(handle, True)
        console = subprocess.CREATE_NO_WINDOW if is_detached else 0
        options["creationflags"] = subprocess.CREATE_NEW_PROCESS_GROUP | console
        options["startupinfo"] = subprocess.STARTUPINFO(lpAttributeList={"handle_list": [*handles]})
        if sys.prefix != sys.base_prefix:
            # As multiprocessing does: a venv's python.exe only starts the real one.
            options["executable"] = sys._base_executable  # type: ignore[attr-defined]
            environment = options.get("env", os.environ)
            options["env"] = {**environment, "__PYVENV_LAUNCHER__": sys.executable}
    else:
        options |= {"pass_fds": handles, "start_new_session": True}
    # -P: a user's own random.py or yaml.py must not be imported in a library's place.
    return subprocess.Popen([sys.executable, "-P", *map(str, arguments)], **options)


def start_connected(
    *arguments: object, handles: Sequence[int], **options: Any
) -> "tuple[subprocess.Popen[bytes], socket.socket]":
    """Start Python, and return a socket whose other end it gets from `parents_socket`."""
    ours, theirs = socket.socketpair()
    with theirs:
        if sys.platform != "win32":
            handles = *handles, theirs.fileno()
        process = start_python(*arguments, handles=handles, stdin=subprocess.PIPE, **options)
        assert process.stdin is not None
        with suppress(OSError), process.stdin as pipe:  # if it has died, the socket will say so
            if sys.platform == "win32":  # where a socket is not inherited
                pipe.write(theirs.share(process.pid))
            else:
                pipe.write(b"%d" % theirs.fileno())
    return process, ours


def parents_socket() -> socket.socket:
    if sys.platform == "win32":
        return socket.fromshare(sys.stdin.buffer.read())
    return socket.socket(fileno=int(sys.stdin.buffer.read()))


def kill_with_children(process: "subprocess.Popen[Any]") -> None:
    """Kill a process that has called `die_with_parent`, and any simulator that it started."""
    if sys.platform == "win32":
        process.kill()
    else:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)


def die_with_parent(parent: int) -> None:
    """Have a process from `start_python` end with `parent`, even from inside an env that hangs."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() != parent:
            sys.exit()
    else:
        _take_children_along()
        Thread(target=_exit_after, args=(parent,), daemon=True).start()


def _exit_after(parent: int) -> None:
    if sys.platform == "win32":  # where getppid never changes
        import psutil

        with suppress(psutil.NoSuchProcess):
            psutil.Process(parent).wait()
        os._exit(1)
    else:
        while os.getppid() == parent:
            time.sleep(_LOOK_S)
        os.killpg(os.getpid(), signal.SIGKILL)


def _take_children_along() -> None:
    """Windows has no process groups to kill. It kills a job's processes when its owner ends."""
    if sys.platform == "win32":
        kernel, handle = ctypes.WinDLL("kernel32"), ctypes.c_void_p
        kernel.CreateJobObjectW.restype = kernel.GetCurrentProcess.restype = handle
        job = handle(kernel.CreateJobObjectW(None, None))
        # A JOBOBJECT_EXTENDED_LIMIT_INFORMATION, class 9, with the flag KILL_ON_JOB_CLOSE alone.
        limits = (ctypes.c_uint32 * 36)(0, 0, 0, 0, 0x2000)
        kernel.SetInformationJobObject(job, 9, limits, ctypes.sizeof(limits))
        kernel.AssignProcessToJobObject(job, handle(kernel.GetCurrentProcess()))


@contextmanager
def environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set variables in this block, for a library that takes its settings in no other way."""
    before = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            del os.environ[name]
        os.environ.update({name: before[name] for name in variables if name in before})

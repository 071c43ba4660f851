"""The command line. JAX is imported only once a command needs it."""

import argparse
import atexit
import ctypes
import gc
import os
import platform
import sys
import threading
import warnings
from collections.abc import Sequence

import platformdirs
from tqdm import tqdm

from ctjax.commands import reconstruct, scans, studies, sweep

_MODULES = (sweep, scans, studies, reconstruct)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parse(argv)
    _cache_compilations()
    if argv is None:  # the process is this command's own
        _tune_process()
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            print(arguments.call(arguments))
    except (ValueError, OSError) as error:
        print(f"ctjax: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="ctjax",
        description="Test CT networks against changes of scan protocol. For research, not diagnosis.",
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for module in _MODULES:
        module.add_commands(commands)
    arguments, extra = parser.parse_known_args(argv)
    arguments.overrides = studies.overrides(parser, extra)
    if arguments.overrides and arguments.command != "run":
        parser.error("only `run` takes --config.FIELD")
    return arguments


def _show_warning(message: object, *_: object, **__: object) -> None:
    tqdm.write(f"ctjax: warning: {message}", file=sys.stderr)  # above a progress bar, not through it


def _tune_process() -> None:
    # Importing JAX and tracing make millions of objects and hardly any garbage. At exit none need be found.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    tqdm.set_lock(threading.RLock())  # its own lock is between processes, and starts one to look after it
    # XLA on a CPU maps its working memory anew for each call, which glibc can be told to spare it.
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        for option, value in ((-4, 0), (-1, 2**30), (-8, 1)):  # M_MMAP_MAX, M_TRIM_THRESHOLD, M_ARENA_MAX
            mallopt(option, value)


def _cache_compilations() -> None:
    """JAX reads these when it is imported. A user's own values win."""
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
    # JAX's limit fails on a folder that is also used without one, so only our own gets it.
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(platformdirs.user_cache_path("ctjax") / "jax")
        os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(2**31))

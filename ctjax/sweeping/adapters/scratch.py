"""A folder for temporary scans that outlives no sweep, however that ends."""

import contextlib
import dataclasses
import mmap
import shutil
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import filelock
import numpy as np

from ctjax.data.volume import Volume

# A killed process cleans nothing up, but its pipes close. This waits for that, in a session of its own.
_JANITOR = """
import contextlib, os, shutil, signal, sys
signal.signal(signal.SIGTERM, signal.SIG_IGN)
if group := int([0, *sys.stdin][-1]):
    with contextlib.suppress(OSError):
        os.killpg(group, signal.SIGKILL)
for _ in range(3):
    shutil.rmtree(sys.argv[1], ignore_errors=True)
"""


class Scratch(NamedTuple):
    """`watch` takes the process group that must end with this process, or 0 for none."""

    folder: Path
    watch: Callable[[int], None]

    def on_disk(self, volume: Volume) -> Volume:
        """The volume with its voxels in nameless files, which go when it does."""
        padding = None if volume.padding is None else self.mapped(volume.padding)
        return dataclasses.replace(volume, hu=self.mapped(volume.hu), padding=padding)

    def mapped(self, array: np.ndarray) -> np.ndarray:
        with tempfile.TemporaryFile(dir=self.folder) as file:
            file.write(np.ascontiguousarray(array).data)
            file.flush()
            memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ, trackfd=False)
        return np.frombuffer(memory, array.dtype).reshape(array.shape)


@contextlib.contextmanager
def scratch(parent: Path) -> Iterator[Scratch]:
    """Also removes those whose owner and janitor died together, as in a power cut."""
    for lock in parent.glob(".scratch-*/.lock"):
        with contextlib.suppress(OSError), filelock.FileLock(lock, timeout=0):
            shutil.rmtree(lock.parent, ignore_errors=True)
    folder = parent / f".scratch-{uuid.uuid4().hex[:12]}"
    folder.mkdir(mode=0o700, parents=True)
    words = [sys.executable, "-I", "-S", "-c", _JANITOR, str(folder)]
    janitor = subprocess.Popen(words, stdin=subprocess.PIPE, text=True, start_new_session=True)
    try:
        with filelock.FileLock(folder / ".new"):
            (folder / ".new").rename(folder / ".lock")  # so that nobody finds it before it is held
            yield Scratch(folder, lambda group: print(group, file=janitor.stdin, flush=True))
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        janitor.kill()  # a model's forked workers may hold the pipe open
        janitor.communicate()

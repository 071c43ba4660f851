"""A model that is a command: NIfTI files in; masks, an image or numbers out."""

import contextlib
import dataclasses
import itertools
import math
import os
import shlex
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

from ctjax.data.volume import Volume
from ctjax.sweeping.adapters.answers import ModelError
from ctjax.sweeping.adapters.exchange import outputs_by_case, printed_numbers, read_output, write_input
from ctjax.sweeping.adapters.scratch import Scratch

_TAIL_BYTES = 2000


class TimeLimitError(ModelError):
    """The command was stopped."""


@dataclasses.dataclass(frozen=True)
class Command:
    """A program to sweep, such as "prog -i {input} -o {output}". It is never run through a shell.

    Attributes:
        line: With {input}, a .nii.gz file, and {output}; or with {input_dir} and {output_dir}, for many
            scans at once under nnU-Net's names. With no output named, it must print JSON.
        timeout_s: For each scan.
    """

    line: str
    timeout_s: float = 3600.0

    @property
    def batched(self) -> bool:
        return "{input_dir}" in self.line

    @property
    def name(self) -> str:
        """The program's or, for an interpreter, the script's."""
        program, *others = self.words()
        scripts = [word for word in others[:2] if word.lower().endswith((".py", ".sh", ".r"))]
        return Path([*scripts, *(others[1:2] if others[:1] == ["-m"] else []), program][0]).name

    def words(self) -> list[str]:
        try:
            words = [os.path.expanduser(word) for word in shlex.split(self.line)]  # noqa: PTH111
        except ValueError as error:
            raise ValueError(f"The command cannot be split into words: {error}.") from error
        if ("{input}" in self.line) == self.batched or self.batched > ("{output_dir}" in self.line):
            raise ValueError("A command needs {input} and {output}, or else {input_dir} and {output_dir}.")
        if not shutil.which(words[0]):
            raise ValueError(f"The program {words[0]!r} is not on PATH, or is not executable.")
        if not 0 < self.timeout_s < math.inf:
            raise ValueError(f"The time limit must be a positive number of seconds, not {self.timeout_s}.")
        return words

    def asker(self, scratch: Scratch) -> Callable[[Volume], Callable[[], Any]]:
        return _Runner(self, scratch).ask


@dataclasses.dataclass
class _Case:
    """One scan. Its folder holds its input, and then its output. `outcome` is that, or why there is none."""

    name: str
    folder: Path
    outcome: list[Path] | ModelError | dict | float | None = None

    @property
    def input(self) -> Path:
        return self.folder / f"{self.name}_0000.nii.gz"


class _Runner:
    def __init__(self, command: Command, scratch: Scratch) -> None:
        self._command, self._scratch, self._numbers = command, scratch, itertools.count(1)
        self._waiting: list[_Case] = []

    def ask(self, volume: Volume) -> Callable[[], Any]:
        case = _Case(f"case_{next(self._numbers):06d}", self._new_folder())
        sent = write_input(volume, case.input)
        self._waiting.append(case)

        def reply() -> Any:
            try:
                if case.outcome is None:
                    cases = self._waiting if self._command.batched else [case]
                    self._waiting = [one for one in self._waiting if one not in cases]
                    self._settle(cases)
                if isinstance(case.outcome, ModelError):
                    raise case.outcome
                return (
                    read_output(case.outcome, sent, volume)
                    if isinstance(case.outcome, list)
                    else case.outcome
                )
            finally:
                shutil.rmtree(case.folder, ignore_errors=True)

        return reply

    def _settle(self, cases: list[_Case]) -> None:
        """Where a batch fails, what it left undone is run again in halves, until the cause stands alone."""
        with tempfile.TemporaryDirectory(dir=self._scratch.folder, ignore_cleanup_errors=True) as folder:
            error = self._attempt(cases, Path(folder))
        left = [case for case in cases if case.outcome is None]
        if len(cases) == 1 and left:
            left[0].outcome = error
        elif left:
            for half in filter(None, (left[: len(left) // 2], left[len(left) // 2 :])):
                self._settle(half)

    def _attempt(self, cases: list[_Case], folder: Path) -> ModelError:
        """Gives an outcome to each case that it can. Returns the error of any others."""
        places = {"{input_dir}": folder / "in", "{output_dir}": folder / "out"}
        for place in places.values():
            place.mkdir()
        for case in cases:
            case.input.rename(folder / "in" / case.input.name)
        places["{input}"] = folder / "in" / cases[0].input.name
        places["{output}"] = folder / "out" / f"{cases[0].name}.nii.gz"
        with tempfile.TemporaryFile(dir=folder) as out, tempfile.TemporaryFile(dir=folder) as err:
            error = self._run(places, out, err)
            printed, detail = _tail(out, 2**20), "\n".join([_tail(out), _tail(err)]).strip()
        found = outputs_by_case(folder / "out", [case.name for case in cases])
        if error and found:  # the newest may be half written
            del found[max(found, key=lambda name: _written(found[name]))]
        for case in cases:
            if case.name not in found:
                with contextlib.suppress(FileNotFoundError):
                    (folder / "in" / case.input.name).rename(case.input)
            elif isinstance(output := found[case.name], list):
                case.outcome = [path.rename(case.folder / path.name) for path in output]
            else:
                case.outcome = output
        if not error and not found and not self._command.batched and "{output" not in self._command.line:
            cases[0].outcome = printed_numbers(printed)
        last = f": {detail.splitlines()[-1].strip()}" if detail and error else ""
        kind, cause = (type(error), error.cause) if error else (ModelError, "it wrote no output")
        return kind(cause + last, detail if "\n" in detail or not last else "")

    def _run(self, places: dict[str, Path], out: BinaryIO, err: BinaryIO) -> ModelError | None:
        words = self._command.words()
        for name, place in places.items():
            words = [word.replace(name, str(place)) for word in words]
        try:
            process = subprocess.Popen(
                words, stdin=subprocess.DEVNULL, stdout=out, stderr=err, start_new_session=True
            )
        except OSError as error:
            return ModelError(f"it could not be started ({error.strerror})")
        self._scratch.watch(process.pid)
        try:
            status = _wait(process, self._command, places["{output_dir}"])
        finally:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)  # with whatever it started
            process.wait()
            self._scratch.watch(0)
        if status is None:
            return TimeLimitError(f"it ran past the time limit of {self._command.timeout_s:g} s")
        return ModelError(f"it exited with status {status}") if status else None

    def _new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._scratch.folder))


def _wait(process: subprocess.Popen, command: Command, outputs: Path) -> int | None:
    """The exit status, or None at the time limit. In a batch that starts anew with each output."""
    deadline, count, most = (
        time.monotonic() + command.timeout_s,
        0,
        4 * len(list(outputs.parent.glob("in/*"))),
    )
    while time.monotonic() < deadline:
        with contextlib.suppress(subprocess.TimeoutExpired):
            return process.wait(min(command.timeout_s / 4, 1))
        if command.batched and count < (count := min(len(list(outputs.glob("*"))), most)):
            deadline = time.monotonic() + command.timeout_s
    return None


def _written(output: Any) -> float:
    return max(path.stat().st_mtime_ns for path in output) if isinstance(output, list) else 0


def _tail(file: BinaryIO, size: int = _TAIL_BYTES) -> str:
    file.seek(max(file.seek(0, os.SEEK_END) - size, 0))
    return file.read().decode(errors="replace").strip()

"""The commands: each turns its flags into one library call. No module here may import JAX at its top."""

import argparse
from collections.abc import Callable
from typing import Any

Arguments = argparse.Namespace
Commands = argparse._SubParsersAction


def command(commands: Commands, call: Callable[[Arguments], str], summary: str) -> argparse.ArgumentParser:
    """Adds the command that has `call`'s name. What `call` returns is printed."""
    name = call.__name__.lstrip("_")
    parser = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
    parser.set_defaults(call=call)
    return parser


def given(arguments: Arguments, names: str) -> dict[str, Any]:
    """Those that are set, so that the library's defaults stand for the rest."""
    return {name: value for name in names.split() if (value := getattr(arguments, name)) is not None}


def shard(text: str) -> tuple[int, int]:
    index, slash, count = text.partition("/")
    if not (slash and index.isdecimal() and count.isdecimal()):
        raise argparse.ArgumentTypeError(f"give I/N, such as 0/4, not {text!r}")
    return int(index), int(count)

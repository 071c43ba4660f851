"""`ctjax sweep`."""

import argparse
import logging
import os
import sys
from pathlib import Path

import ctjax
from ctjax.commands import Arguments, Commands, command, given, shard
from ctjax.simulation.protocol import VARIABLES

FAILED_STATUS = 3  # 1 is an error, and 2 a wrong flag


def add_commands(commands: Commands) -> None:
    sweep = command(commands, _sweep, "Test any model against changes of protocol, and write a report.")
    add = sweep.add_argument
    add(
        "scans",
        nargs="?",
        metavar="SCANS",
        help="a folder, a manifest or an nnU-Net data set; by default phantoms",
    )
    add(
        "--workdir",
        required=True,
        metavar="DIR",
        help="the same command resumes; a changed one reuses what it can",
    )
    add(
        "--model",
        action="append",
        default=[],
        metavar="SPEC",
        help="module:function, file.py:function, a model folder, or shipped, emphysema, calcium or threshold",
    )
    add(
        "--command",
        action="append",
        default=[],
        dest="programs",
        metavar="LINE",
        help="a program, with {input} and {output}, or {input_dir} and {output_dir} for many scans at once",
    )
    add("--labels", metavar="DIR_OR_CSV", help="masks or a table; by default the model's own answers")
    add(
        "--vary",
        action="append",
        default=[],
        type=_pair,
        metavar="NAME=A,B",
        help=f"values of {', '.join(VARIABLES).replace('_', '-')} or like; by default to suit the scans",
    )
    add(
        "--tolerance",
        action="append",
        default=[],
        type=_pair,
        metavar="METRIC=X",
        help="the change that is tolerated: a number, a percentage, or none to leave the metric unjudged",
    )
    add("--threshold", type=float, metavar="X", help="the score above which a scan is called positive")
    add("--search", action="store_true", help="find each variable's limit, and the worst combination")
    add("--strict", action="store_true", help=f"exit with status {FAILED_STATUS} if a setting fails")
    add("--timeout", type=float, default=3600.0, metavar="SECONDS", help="of a command, for each scan")
    add("--batch", type=int, metavar="N", help="how many scans {input_dir} holds at most")
    add("--allow-real", action="store_true", help="let a phantom-trained triage model score real scans")
    add("--seed", type=int, default=0, help="decides the added noise")
    add("--shard", type=shard, metavar="I/N", help="measure one share of the scans, and write no report")
    source = sweep.add_argument_group("what the scans do not say, as for rescan").add_argument
    source("--source-kernel", metavar="NAME")
    source("--photons", type=float)
    source("--scanner")


def _pair(text: str) -> tuple[str, str]:
    name, _, value = (part.strip() for part in text.rpartition("="))
    if not name or not value:
        raise argparse.ArgumentTypeError(f"give a name, = and a value, not {text!r}")
    return name, value


def _sweep(arguments: Arguments) -> str:
    # On a GPU, JAX would otherwise take most of the memory that the model needs.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax

    if not 0 <= arguments.seed < 2**32:
        raise ValueError(f"--seed must be from 0 to {2**32 - 1}, not {arguments.seed}.")
    models = [*arguments.model, *(ctjax.Command(line, arguments.timeout) for line in arguments.programs)]
    if arguments.scans and not models:
        raise ValueError('Name a model with --model SPEC, or with --command "prog {input} {output}".')
    vary: dict[str, list[str]] = {}
    for name, values in arguments.vary:
        vary.setdefault(name, []).extend(filter(None, values.split(",")))
    sys.path.append(str(Path.cwd()))  # where a user's module:function is likeliest to be
    log = logging.getLogger("ctjax.sweep")
    log.handlers, log.level, log.propagate = [logging.StreamHandler()], logging.INFO, False
    options = given(
        arguments, "labels threshold search workdir shard batch allow_real source_kernel photons scanner"
    )
    key, tolerance = jax.random.key(arguments.seed), dict(arguments.tolerance)
    results = ctjax.sweep(
        models or "threshold", arguments.scans, key, vary=vary, tolerance=tolerance, **options
    )
    if arguments.shard:
        return "Finished shard {}/{}. Run the same command without --shard for the report.".format(
            *arguments.shard
        )
    notes = ["The scans are synthetic phantoms."] * results.facts["synthetic"] + results.notes
    wrote = f"Wrote {ctjax.report.render(arguments.workdir)}, and verdicts.csv and results.csv beside it."
    text = "\n\n".join(filter(None, [str(results), "\n".join(notes), wrote]))
    if arguments.strict and any(row["verdict"] == "fails" for row in results.verdicts):
        print(text)
        raise SystemExit(FAILED_STATUS)
    return text

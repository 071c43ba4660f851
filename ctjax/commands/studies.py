"""The commands that run the studies and use their results."""

import argparse
import sys
from pathlib import Path

import ctjax
from ctjax.commands import Arguments, Commands, command, given, shard


def add_commands(commands: Commands) -> None:
    run = command(commands, _run, "Run a study, and write report.html and results.csv.")
    run.add_argument(
        "config", metavar="CONFIG[:PRESET]", help="a shipped name such as denoise:quick, or a .py file"
    )
    run.add_argument(
        "--workdir", required=True, metavar="DIR", help="the same command resumes a run that stopped"
    )
    cluster = run.add_argument_group("on a cluster")
    cluster.add_argument("--stage", choices=("prepare", "train"), help="do only this, and write no report")
    cluster.add_argument(
        "--shard", type=shard, default=(0, 1), metavar="I/N", help="do one share of the stage"
    )
    cluster.add_argument("--process", type=shard, metavar="I/N", help="train as one of N joined processes")
    cluster.add_argument("--coordinator", metavar="HOST:PORT", help="where process 0 listens for the others")
    run.epilog = "Change any field with --config.FIELD=VALUE, as in --config.data.root=DIR."

    command(commands, _report, "Draw a run's report again from its saved results.").add_argument(
        "workdir", metavar="DIR"
    )

    triage = command(commands, _triage, "Rank head CT studies, most suspicious first, with activation maps.")
    triage.add_argument("inputs", nargs="+", metavar="IN", help="studies, folders of them, or manifests")
    triage.add_argument("--model", required=True, metavar="DIR", help="a run's workdir, or a model folder")
    triage.add_argument("--out", required=True, metavar="CSV", help="the maps go to a folder beside it")
    triage.add_argument(
        "--allow-real", action="store_true", help="let a phantom-trained model score real scans"
    )
    triage.add_argument("--overwrite", action="store_true", help="replace the worklist")

    compare = command(
        commands, _compare, "Compare classifiers with the first, from their scores for the same studies."
    )
    compare.add_argument("files", nargs="+", metavar="CSV", help="one a model, with study, label and logit")
    compare.add_argument("--workdir", required=True, metavar="DIR", help="where the report goes")
    compare.add_argument("--specificity", type=float, default=0.7, help="of the operating point")
    compare.add_argument(
        "--margin", type=float, default=0.05, help="the AUROC that a non-inferior model may lose"
    )


def overrides(parser: argparse.ArgumentParser, extra: list[str]) -> dict[str, str]:
    found, words = {}, iter(extra)
    for word in words:
        field, equals, value = word.partition("=")
        if not field.startswith("--config."):
            parser.error(f"unrecognized argument: {word}")
        if (text := value if equals else next(words, None)) is None:
            parser.error(f"{field} needs a value")
        found[field.removeprefix("--config.")] = text
    return found


def _run(arguments: Arguments) -> str:
    sys.path.append(str(Path.cwd()))  # where a user's module:function is likeliest to be
    studies = ctjax.studies
    if arguments.coordinator or arguments.process:
        studies.join_hosts(arguments.coordinator or "", *arguments.process or (0, 0))
    config = studies.load_config(arguments.config, arguments.overrides)
    job = studies.Job(arguments.stage, *arguments.shard)
    if not job.stage:
        report = studies.run(config, arguments.workdir)
        results = ctjax.report.Results.load(report.parent)
        return f"{results}\n\n" * bool(results.verdicts) + f"Wrote {report}, and results.csv beside it."
    studies.run_job(config, arguments.workdir, job)
    return f"Finished shard {job.index}/{job.count} of {job.stage}."


def _report(arguments: Arguments) -> str:
    return f"Wrote {ctjax.report.render(arguments.workdir)}."


def _triage(arguments: Arguments) -> str:
    from ctjax.studies.triage import write_worklist

    options = given(arguments, "allow_real overwrite")
    return write_worklist(arguments.inputs, arguments.out, model=ctjax.load_model(arguments.model), **options)


def _compare(arguments: Arguments) -> str:
    from ctjax.studies.triage import compare

    options = given(arguments, "specificity margin")
    return f"Wrote {compare(arguments.files, arguments.workdir, **options)}, and results.csv beside it."

"""The command line: flags to one library call. JAX is imported only once a command needs it."""

import argparse
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

import platformdirs

import ctjax

Arguments = argparse.Namespace


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    arguments, extra = parser.parse_known_args(argv)
    arguments.overrides = _overrides(parser, extra)
    if arguments.overrides and arguments.command is not _run:
        parser.error("only `run` takes --config.FIELD")
    _cache_compilations()
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: print(f"ctjax: warning: {message}", file=sys.stderr)
            print(arguments.command(arguments))
    except (ValueError, OSError) as error:
        print(f"ctjax: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _cache_compilations() -> None:
    """JAX reads these when it is imported. A user's own values win."""
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(platformdirs.user_cache_path("ctjax") / "jax"))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
    os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(2**31))


def _run(arguments: Arguments) -> str:
    sys.path.append(str(Path.cwd()))  # where a user's module:function is likeliest to be
    config = ctjax.studies.load_config(arguments.config, arguments.overrides)
    return f"Wrote {ctjax.studies.run(config, arguments.workdir)}, and results.csv beside it."


def _report(arguments: Arguments) -> str:
    return f"Wrote {ctjax.report.render(arguments.workdir)}."


def _transform(arguments: Arguments, change: Callable[["ctjax.Volume"], "ctjax.Volume"]) -> str:
    ctjax.data.check_destination(arguments.output, source=arguments.input, overwrite=arguments.overwrite)
    volume = change(ctjax.read(arguments.input, series=arguments.series))
    ctjax.write(volume, arguments.output, overwrite=arguments.overwrite)
    return f"Wrote {len(volume.hu)} slices to {arguments.output}."


def _rescan(arguments: Arguments) -> str:
    import jax

    if not 0 <= arguments.seed < 2**32:
        raise ValueError(f"--seed must be from 0 to {2**32 - 1}, not {arguments.seed}.")
    names = (
        "dose",
        "every_nth_view",
        "fov",
        "kernel",
        "thickness",
        "interval",
        "center",
        "photons",
        "scanner",
    )
    options, key = {name: getattr(arguments, name) for name in names}, jax.random.key(arguments.seed)
    return _transform(arguments, lambda volume: ctjax.rescan(volume, key, progress_bar=True, **options))


def _denoise(arguments: Arguments) -> str:
    model = ctjax.load_model(arguments.model)
    return _transform(arguments, lambda volume: ctjax.denoise(volume, model=model))


def _triage(arguments: Arguments) -> str:
    from ctjax.studies.triage import write_worklist

    options = {"allow_real": arguments.allow_real, "overwrite": arguments.overwrite}
    return write_worklist(arguments.inputs, arguments.out, model=ctjax.load_model(arguments.model), **options)


def _compare(arguments: Arguments) -> str:
    from ctjax.studies.triage import compare

    options = {"specificity": arguments.specificity, "margin": arguments.margin}
    return f"Wrote {compare(arguments.files, arguments.workdir, **options)}, and results.csv beside it."


def _index(arguments: Arguments) -> str:
    return ctjax.data.write_index(
        arguments.folder, arguments.out, labels=arguments.labels, overwrite=arguments.overwrite
    )


def _overrides(parser: argparse.ArgumentParser, extra: list[str]) -> dict[str, str]:
    overrides, words = {}, iter(extra)
    for word in words:
        field, equals, value = word.partition("=")
        if not field.startswith("--config."):
            parser.error(f"unrecognized argument: {word}")
        if (given := value if equals else next(words, None)) is None:
            parser.error(f"{field} needs a value")
        overrides[field.removeprefix("--config.")] = given
    return overrides


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="ctjax",
        description="Test CT networks against changes of scan protocol. For research, not diagnosis.",
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(function: Callable[[Arguments], str], summary: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(
            function.__name__[1:], help=summary, description=summary, allow_abbrev=False
        )
        sub.set_defaults(command=function)
        return sub

    def with_series(sub: argparse.ArgumentParser) -> argparse.ArgumentParser:
        sub.add_argument(
            "input", metavar="IN", help="a folder with one DICOM series, or one DICOM or NIfTI file"
        )
        sub.add_argument("output", metavar="OUT", help="a new folder for DICOM, or a .nii or .nii.gz file")
        sub.add_argument("--series", help="which series, where IN holds several")
        sub.add_argument("--overwrite", action="store_true", help="replace OUT; the input never is")
        return sub

    run = command(_run, "Run a study, and write report.html and results.csv.")
    run.add_argument(
        "config", metavar="CONFIG[:PRESET]", help="a shipped name such as denoise:quick, or a .py file"
    )
    run.add_argument(
        "--workdir", required=True, metavar="DIR", help="the same command resumes a run that stopped"
    )
    run.epilog = "Change any field with --config.FIELD=VALUE, as in --config.data.root=DIR."

    command(_report, "Draw a run's report again from its saved results.").add_argument(
        "workdir", metavar="DIR"
    )

    rescan = with_series(
        command(_rescan, "Simulate a scan under another protocol. Only what is asked changes.")
    )
    rescan.add_argument("--dose", type=float, default=1.0, help="fraction of the source's dose, such as 0.25")
    rescan.add_argument("--every-nth-view", type=int, default=1, metavar="N", help="keep one view in N")
    rescan.add_argument("--fov", type=float, metavar="MM", help="field of view")
    rescan.add_argument(
        "--center", type=float, nargs=2, metavar=("X", "Y"), help="of the image, in the patient's mm"
    )
    rescan.add_argument("--kernel", help="ramp, D10 to D50, B30, soft, standard or bone")
    rescan.add_argument("--thickness", type=float, metavar="MM", help="slice thickness")
    rescan.add_argument(
        "--interval", type=float, metavar="MM", help="step between slices; by default the thickness"
    )
    rescan.add_argument(
        "--photons", type=float, help="the source's photons a reading, in place of measuring them"
    )
    rescan.add_argument("--scanner", choices=("ge", "siemens"), help="by default the likelier for the source")
    rescan.add_argument("--seed", type=int, default=0, help="decides the added noise")

    denoise = with_series(command(_denoise, "Denoise a scan with a trained model."))
    denoise.add_argument("--model", required=True, metavar="DIR", help="a run's workdir, or a model folder")

    triage = command(_triage, "Rank head CT studies, most suspicious first, with activation maps.")
    triage.add_argument("inputs", nargs="+", metavar="IN", help="studies, folders of them, or manifests")
    triage.add_argument("--model", required=True, metavar="DIR", help="a run's workdir, or a model folder")
    triage.add_argument("--out", required=True, metavar="CSV", help="the maps go to a folder beside it")
    triage.add_argument(
        "--allow-real", action="store_true", help="let a phantom-trained model score real scans"
    )
    triage.add_argument("--overwrite", action="store_true", help="replace the worklist")

    compare = command(_compare, "Compare classifiers with the first, from their scores for the same studies.")
    compare.add_argument("files", nargs="+", metavar="CSV", help="one a model, with study, label and logit")
    compare.add_argument("--workdir", required=True, metavar="DIR", help="where the report goes")
    compare.add_argument("--specificity", type=float, default=0.7, help="of the operating point")
    compare.add_argument(
        "--margin", type=float, default=0.05, help="the AUROC that a non-inferior model may lose"
    )

    index = command(_index, "List the series under a folder as a manifest.")
    index.add_argument("folder", metavar="DIR")
    index.add_argument("--labels", metavar="FILE", help="a table of labels")
    index.add_argument("--out", required=True, metavar="CSV")
    index.add_argument("--overwrite", action="store_true", help="replace the manifest")
    return parser

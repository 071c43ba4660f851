"""The command line's commands and flags."""

import argparse
from collections.abc import Sequence


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    """`.command` is its name, and `.overrides` the config's fields that were set."""
    parser = _parser()
    arguments, extra = parser.parse_known_args(argv)
    arguments.overrides = _overrides(parser, extra)
    if arguments.overrides and arguments.command != "run":
        parser.error("only `run` takes --config.FIELD")
    return arguments


def _share(text: str) -> tuple[int, int]:
    index, slash, count = text.partition("/")
    if not (slash and index.isdecimal() and count.isdecimal()):
        raise argparse.ArgumentTypeError(f"give I/N, such as 0/4, not {text!r}")
    return int(index), int(count)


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
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)

    def with_series(sub: argparse.ArgumentParser) -> argparse.ArgumentParser:
        sub.add_argument(
            "input", metavar="IN", help="a folder with one DICOM series, or one DICOM or NIfTI file"
        )
        sub.add_argument("output", metavar="OUT", help="a new folder for DICOM, or a .nii or .nii.gz file")
        sub.add_argument("--series", help="which series, where IN holds several")
        sub.add_argument("--overwrite", action="store_true", help="replace OUT; the input never is")
        return sub

    run = command("run", "Run a study, and write report.html and results.csv.")
    run.add_argument(
        "config", metavar="CONFIG[:PRESET]", help="a shipped name such as denoise:quick, or a .py file"
    )
    run.add_argument(
        "--workdir", required=True, metavar="DIR", help="the same command resumes a run that stopped"
    )
    cluster = run.add_argument_group("on a cluster")
    cluster.add_argument("--stage", choices=("prepare", "train"), help="do only this, and write no report")
    cluster.add_argument(
        "--shard", type=_share, default=(0, 1), metavar="I/N", help="do one share of the stage"
    )
    cluster.add_argument("--process", type=_share, metavar="I/N", help="train as one of N joined processes")
    cluster.add_argument("--coordinator", metavar="HOST:PORT", help="where process 0 listens for the others")
    run.epilog = "Change any field with --config.FIELD=VALUE, as in --config.data.root=DIR."

    command("report", "Draw a run's report again from its saved results.").add_argument(
        "workdir", metavar="DIR"
    )

    rescan = with_series(
        command("rescan", "Simulate a scan under another protocol. Only what is asked changes.")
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
    rescan.add_argument("--kvp", type=float, help="80 to 140: scan with that spectrum, and harden the beam")
    rescan.add_argument(
        "--photons", type=float, help="the source's photons a reading, in place of measuring them"
    )
    rescan.add_argument("--scanner", choices=("ge", "siemens"), help="by default the likelier for the source")
    rescan.add_argument("--seed", type=int, default=0, help="decides the added noise")

    denoise = with_series(command("denoise", "Denoise a scan from any scanner and protocol."))
    denoise.add_argument(
        "--model", metavar="DIR", help="a run's workdir or a model folder; by default the shipped one"
    )
    denoise.add_argument(
        "--strength", type=float, help="from 0, the input, to 1, no noise left; by default 0.75"
    )

    reconstruct = command("reconstruct", "Reconstruct a sinogram file.")
    reconstruct.add_argument("input", metavar="IN", help="a .npz file, as from ctjax.save_sinogram")
    reconstruct.add_argument(
        "output", metavar="OUT", help="a DICOM folder or .nii(.gz) in HU, or .npy in 1/mm"
    )
    reconstruct.add_argument("--solver", choices=("fbp", "least-squares", "tv"), help="by default fbp")
    reconstruct.add_argument("--size", type=int, metavar="N", help="pixels a side; the file's, or 512")
    reconstruct.add_argument("--fov", type=float, metavar="MM", help="the file's, or all that the fan sees")
    reconstruct.add_argument("--kernel", help="for fbp: ramp, D10 to D50, B30, soft, standard or bone")
    reconstruct.add_argument("--iterations", type=int, metavar="N", help="for least-squares and tv")
    reconstruct.add_argument("--weight", type=float, help="of the total variation; by default 0.0002")
    reconstruct.add_argument("--overwrite", action="store_true", help="replace OUT")

    triage = command("triage", "Rank head CT studies, most suspicious first, with activation maps.")
    triage.add_argument("inputs", nargs="+", metavar="IN", help="studies, folders of them, or manifests")
    triage.add_argument("--model", required=True, metavar="DIR", help="a run's workdir, or a model folder")
    triage.add_argument("--out", required=True, metavar="CSV", help="the maps go to a folder beside it")
    triage.add_argument(
        "--allow-real", action="store_true", help="let a phantom-trained model score real scans"
    )
    triage.add_argument("--overwrite", action="store_true", help="replace the worklist")

    compare = command(
        "compare", "Compare classifiers with the first, from their scores for the same studies."
    )
    compare.add_argument("files", nargs="+", metavar="CSV", help="one a model, with study, label and logit")
    compare.add_argument("--workdir", required=True, metavar="DIR", help="where the report goes")
    compare.add_argument("--specificity", type=float, default=0.7, help="of the operating point")
    compare.add_argument(
        "--margin", type=float, default=0.05, help="the AUROC that a non-inferior model may lose"
    )

    index = command("index", "List the series under a folder as a manifest.")
    index.add_argument("folder", metavar="DIR")
    index.add_argument("--labels", metavar="FILE", help="a table of labels")
    index.add_argument("--out", required=True, metavar="CSV")
    index.add_argument("--overwrite", action="store_true", help="replace the manifest")
    return parser

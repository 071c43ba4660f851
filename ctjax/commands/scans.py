"""The commands that take scans and write scans."""

import argparse

import ctjax
from ctjax.commands import Arguments, Commands, command, given


def add_commands(commands: Commands) -> None:
    rescan = _with_series(
        command(commands, _rescan, "Simulate a scan under another protocol. Only what is asked changes.")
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

    denoise = _with_series(command(commands, _denoise, "Denoise a scan from any scanner and protocol."))
    denoise.add_argument(
        "--model", metavar="DIR", help="a run's workdir or a model folder; by default the shipped one"
    )
    denoise.add_argument(
        "--strength", type=float, help="from 0, the input, to 1, no noise left; by default 0.75"
    )

    index = command(commands, _index, "List the series under a folder as a manifest.")
    index.add_argument("folder", metavar="DIR")
    index.add_argument("--labels", metavar="FILE", help="a table of labels")
    index.add_argument("--out", required=True, metavar="CSV")
    index.add_argument("--overwrite", action="store_true", help="replace the manifest")


def _with_series(sub: argparse.ArgumentParser) -> argparse.ArgumentParser:
    sub.add_argument("input", metavar="IN", help="a folder with one DICOM series, or one DICOM or NIfTI file")
    sub.add_argument("output", metavar="OUT", help="a new folder for DICOM, or a .nii or .nii.gz file")
    sub.add_argument("--series", help="which series, where IN holds several")
    sub.add_argument("--overwrite", action="store_true", help="replace OUT; the input never is")
    return sub


def _rescan(arguments: Arguments) -> str:
    import jax

    if not 0 <= arguments.seed < 2**32:
        raise ValueError(f"--seed must be from 0 to {2**32 - 1}, not {arguments.seed}.")
    options = given(arguments, "dose every_nth_view fov kernel thickness interval center kvp photons scanner")
    key = jax.random.key(arguments.seed)
    ctjax.data.check_destination(arguments.output, source=arguments.input, overwrite=arguments.overwrite)
    volume = ctjax.rescan(
        ctjax.read(arguments.input, series=arguments.series), key, progress_bar=True, **options
    )
    ctjax.write(volume, arguments.output, overwrite=arguments.overwrite)
    return f"Wrote {len(volume.hu)} slices to {arguments.output}."


def _denoise(arguments: Arguments) -> str:
    options = given(arguments, "strength series overwrite")
    model = None if arguments.model is None else ctjax.load_model(arguments.model)
    count = ctjax.inference.denoise_series(
        arguments.input, arguments.output, model=model, progress_bar=True, **options
    )
    return f"Wrote {count} slices to {arguments.output}."


def _index(arguments: Arguments) -> str:
    return ctjax.data.write_index(
        arguments.folder, arguments.out, labels=arguments.labels, overwrite=arguments.overwrite
    )

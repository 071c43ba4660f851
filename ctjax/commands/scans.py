"""The commands that take scans and write scans."""

import argparse
import functools
from typing import TYPE_CHECKING, Any

import ctjax
from ctjax.commands import Arguments, Commands, command, given
from ctjax.data.files import absolute, is_manifest
from ctjax.simulation.protocol import VARIABLES, Variable

if TYPE_CHECKING:
    from ctjax.archives.single import Request
    from ctjax.archives.sources import Archive


def add_commands(commands: Commands) -> None:
    summary = "Simulate scans under another protocol. Only what is asked changes."
    _add_rescan_flags(_with_files(command(commands, _rescan, summary)))

    denoise = _with_files(command(commands, _denoise, "Denoise scans from any scanner and protocol."))
    denoise.add_argument(
        "--model", metavar="DIR", help="a run's workdir or a model folder; by default the shipped one"
    )
    denoise.add_argument(
        "--strength", type=float, help="from 0, the input, to 1, no noise left; by default 0.75"
    )

    inspect = command(
        commands, _inspect, "Print a scan's geometry, and its kernel, noise and dose as measured."
    )
    _with_input(inspect, "a DICOM folder or a file")
    inspect.add_argument("--source-kernel", metavar="KERNEL", help="the kernel that IN was made with")

    index = command(commands, _index, "List the series under a folder as a manifest.")
    index.add_argument("folder", metavar="DIR")
    index.add_argument("--labels", metavar="FILE", help="a table of labels")
    index.add_argument("--out", required=True, metavar="CSV")
    index.add_argument("--overwrite", action="store_true", help="replace the manifest")


def _with_input(sub: argparse.ArgumentParser, kinds: str) -> None:
    sub.add_argument("input", metavar="IN", help=kinds)
    sub.add_argument("--series", help="take only this series of IN, such as 301 or 4:75%%")
    sub.add_argument(
        "--spacing", type=float, nargs=3, metavar=("SLICE", "ROW", "COL"), help="of a .npy file, in mm"
    )


def _with_files(sub: argparse.ArgumentParser) -> argparse.ArgumentParser:
    _with_input(sub, "a DICOM folder, a file, a tree of them, or a manifest")
    sub.add_argument(
        "output",
        metavar="OUT",
        help="a folder for DICOM or for a tree's mirror, or a .nii(.gz), .nrrd, .mha, .mhd or .npy file",
    )
    sub.add_argument(
        "--preview",
        nargs="?",
        const=True,
        metavar="HTML",
        help="write a page of before, after and difference",
    )
    sub.add_argument("--overwrite", action="store_true", help="replace OUT; the input never is")
    return sub


def _add_rescan_flags(rescan: argparse.ArgumentParser) -> None:
    protocol = rescan.add_argument_group(
        "the new protocol", "A list, as in --dose 0.5,0.25, gives a folder for each value."
    )
    for name, variable in VARIABLES.items():
        several: Any = {"type": variable.parse, "nargs": variable.words}
        protocol.add_argument(
            f"--{name.replace('_', '-')}",
            help=variable.help.replace("%", "%%"),
            metavar=variable.unit.upper() or None,
            **several if variable.words > 1 else {"type": functools.partial(_values, variable)},
        )
    protocol.add_argument("--like", metavar="EXAMPLE", help="a scan whose sharpness and noise to take on")
    source = rescan.add_argument_group("the source, where its header or ctjax's estimate is wrong")
    source.add_argument("--source-kernel", metavar="KERNEL", help="the kernel that IN was made with")
    source.add_argument("--photons", type=float, help="its photons a reading, in place of measuring them")
    source.add_argument("--scanner", metavar="NAME", help="such as ge or siemens; by default the likelier")
    rescan.add_argument(
        "--seed", type=int, default=0, help="decides the added noise, with each scan's own pixels"
    )
    rescan.add_argument(
        "--labels", metavar="MASK", help="a mask, or a folder of them, to carry to the new grid"
    )
    rescan.add_argument(
        "--nnunet",
        action="store_true",
        help="write an nnU-Net data set, with copies that draw from the lists, or from ranges as in 0.1..1",
    )
    rescan.add_argument("--copies", type=int, metavar="N", help="of each scan, for --nnunet; by default 2")


def _values(variable: Variable, text: str) -> list[Any]:
    """A value, or a pair for a range, from each word between commas."""
    try:
        words = [word.strip().split("..") for word in text.split(",")]
        values = [
            sorted(map(variable.parse, ends)) for ends in words if variable.parse is not str or not ends[1:]
        ]
        if len(values) == len(words) and all(len(ends) <= 2 for ends in values):
            return values
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"invalid value {text!r}: give one, or several with commas between them")


def _request(arguments: Arguments) -> Request:
    from ctjax.archives.single import Request

    labels, page = getattr(arguments, "labels", None), arguments.preview
    return Request(
        absolute(arguments.input),
        absolute(arguments.output),
        arguments.series,
        arguments.spacing,
        absolute(labels) if labels else None,
        absolute(page) if isinstance(page, str) else bool(page),
        arguments.overwrite,
    )


def _archive(request: Request, *, always: bool = False) -> Archive | None:
    """The scans of a tree or a manifest. None leaves it to `read`, which takes one or says why not."""
    if not (always or is_manifest(request.source) or (request.source.is_dir() and request.series is None)):
        return None
    from ctjax.archives.sources import find

    found = find(request.source, request.out)
    return (
        found if always or is_manifest(request.source) or (found.series and not found.is_one_scan) else None
    )


def _rescan(arguments: Arguments) -> str:
    from ctjax.archives import changes, single

    request, options = _request(arguments), given(arguments, "source_kernel photons scanner")
    options |= {"like": ctjax.read(arguments.like)} if arguments.like else {}
    values = {
        name: [tuple(words)]
        if VARIABLES[name].words > 1
        else [changes.Range(*x) if x[1:] else x[0] for x in words]
        for name, words in given(arguments, " ".join(VARIABLES)).items()
    }
    if arguments.nnunet:
        from ctjax.archives.nnunet import write_data_set

        count = 2 if arguments.copies is None else arguments.copies
        return write_data_set(
            request, changes.random_rescans(values, count, arguments.seed, **options), arguments.seed
        )
    if arguments.copies is not None:
        raise ValueError("--copies is for --nnunet.")
    rescans = changes.rescans(values, arguments.seed, **options)
    if archive := _archive(request, always=bool(rescans[0].name)):
        from ctjax.archives.mirrors import mirror

        return mirror(request, archive, rescans)
    return single.change_one(
        request, changes.rescans(values, arguments.seed, progress_bar=True, **options)[0]
    )


def _denoise(arguments: Arguments) -> str:
    from ctjax.archives import changes, single

    request, model = (
        _request(arguments),
        None if arguments.model is None else ctjax.load_model(arguments.model),
    )
    if archive := _archive(request):
        from ctjax.archives.mirrors import mirror

        return mirror(request, archive, [changes.denoising(model, arguments.strength)])
    return single.denoise_one(request, model, arguments.strength)


def _inspect(arguments: Arguments) -> str:
    from ctjax.simulation.inspecting import describe

    volume = ctjax.read(arguments.input, series=arguments.series, spacing_mm=arguments.spacing)
    return describe(volume, source_kernel=arguments.source_kernel)


def _index(arguments: Arguments) -> str:
    return ctjax.data.write_index(
        arguments.folder, arguments.out, labels=arguments.labels, overwrite=arguments.overwrite
    )

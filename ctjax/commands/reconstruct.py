"""`ctjax reconstruct`."""

from ctjax.commands import Arguments, Commands, command, given


def add_commands(commands: Commands) -> None:
    reconstruct = command(commands, _reconstruct, "Reconstruct a sinogram file.")
    reconstruct.add_argument("input", metavar="IN", help="a .npz file, as from ctjax.save_sinogram")
    reconstruct.add_argument(
        "output", metavar="OUT", help="a DICOM folder or an image file in HU, or .npy in 1/mm"
    )
    reconstruct.add_argument("--solver", choices=("fbp", "least-squares", "tv"), help="by default fbp")
    reconstruct.add_argument("--size", type=int, metavar="N", help="pixels a side; the file's, or 512")
    reconstruct.add_argument("--fov", type=float, metavar="MM", help="the file's, or all that the fan sees")
    reconstruct.add_argument("--kernel", help="for fbp: ramp, or a name such as D30, B70f or standard")
    reconstruct.add_argument("--iterations", type=int, metavar="N", help="for least-squares and tv")
    reconstruct.add_argument("--weight", type=float, help="of the total variation; by default 0.0002")
    reconstruct.add_argument("--overwrite", action="store_true", help="replace OUT")


def _reconstruct(arguments: Arguments) -> str:
    from ctjax.simulation.sinograms import reconstruct_file

    options = given(arguments, "solver size fov kernel iterations weight overwrite")
    count = reconstruct_file(arguments.input, arguments.output, **options)
    return f"Wrote {count} slices to {arguments.output}."

"""What ctjax measures of a scan, in words, with how far to trust each figure."""

import warnings
from collections.abc import Iterator

import numpy as np

from ctjax.data.exclusions import DataWarning
from ctjax.data.noise import TISSUE_HU
from ctjax.data.volume import Volume
from ctjax.physics.kernels import kernel_name, kernel_response
from ctjax.simulation import rays, simulator, slabs
from ctjax.simulation.acquisition import Acquisition, estimate_acquisition
from ctjax.simulation.protocol import VARIABLES
from ctjax.simulation.source import FREQUENCIES


def describe(volume: Volume, **options: object) -> str:
    """It names no patient. `options` are `estimate_acquisition`'s."""
    lines = list(_geometry(volume))
    try:
        with warnings.catch_warnings(action="ignore", category=DataWarning):
            acquisition = estimate_acquisition(volume, **options)  # type: ignore[arg-type]
        lines += [_kernel(acquisition), *_noise(volume, acquisition)]
    except ValueError as error:
        lines += [
            ("kernel", f"its tag says {volume.header.kernel or 'nothing'}"),
            ("noise", f"not measured. {error}"),
        ]
    return "\n".join(f"{name:<10}{text}" for name, text in lines)


def _geometry(volume: Volume) -> Iterator[tuple[str, str]]:
    (count, rows, columns), steps, header = volume.hu.shape, np.diff(volume.z_mm), volume.header
    pixel = " x ".join(f"{mm:.3g}" for mm in volume.pixel_mm)
    fov_mm = VARIABLES["fov"].own(volume)
    yield "image", f"{rows} x {columns} pixels of {pixel} mm, FOV {fov_mm:.0f} mm"
    apart = (
        ""
        if count == 1
        else f", every {steps.min():.3g}{f' to {steps.max():.3g}' * bool(np.ptp(steps) > 0.1)} mm"
    )
    gaps, tilt_deg = len(slabs.runs_mm(volume)) - 1, np.degrees(np.arccos(min(abs(volume.normal[2]), 1)))
    more = f", {gaps} gaps" * bool(gaps) + f", tilted {tilt_deg:.1f} degrees" * bool(tilt_deg > 0.1)
    yield "slices", f"{count}, {volume.thickness_mm:g} mm thick{apart}{more}"
    if tags := [
        tag for tag in (header.manufacturer, header.model, header.kvp and f"{header.kvp:g} kVp") if tag
    ]:
        yield "scanner", ", ".join(map(str, tags))
    if (cut := rays.cut_share(volume)) > 0.05:
        yield (
            "field",
            f"{cut:.0%} of its edge runs through the patient, so the photons behind that are a guess",
        )


def _kernel(acquisition: Acquisition) -> tuple[str, str]:
    evidence, tag = acquisition.evidence, acquisition.layout.header.kernel
    window = kernel_response(acquisition.kernel, FREQUENCIES)
    shape = (
        f"half at {10 * FREQUENCIES[(window < 0.5).argmax()]:.1f} lp/cm"
        + f", peak {window.max():.1f}" * bool(window.max() > 1.1)
    )
    fit = f"misfit {evidence.misfit:.0%}" if evidence.region else "there is no noise to check it by"
    close = evidence.region and evidence.misfit < 0.12
    origin = {
        "given": f"as given; {fit}",
        "tag": f"from its tag {tag}; {fit}. Trust: {'high' if close else 'fair'}",
        "noise": f"the best fit to its noise{f', not its tag {tag}' if kernel_name(tag) else ''}; {fit}. "
        f"Trust: {'fair' if close else 'low'}, since neighbouring kernels look alike",
        "default": "a guess. Trust: none; give --source-kernel",
    }
    return "kernel", f"{acquisition.kernel} ({shape}), {origin[evidence.kernel_from]}"


def _noise(volume: Volume, acquisition: Acquisition) -> Iterator[tuple[str, str]]:
    evidence, photons = acquisition.evidence, acquisition.photons
    if not evidence.region:
        yield "noise", "none to measure, so rescan takes the dose to be a routine one"
        return
    middle = slice(len(volume.hu) // 2, len(volume.hu) // 2 + 1)
    sd = simulator.noise_hu(simulator.of_slices(acquisition.source, middle), volume.hu.shape[1:])
    tissue = volume.hu[middle] >= min(TISSUE_HU, volume.hu[middle].max())
    flat = evidence.region == "tissue" and evidence.anatomy < 2.5 and evidence.patches >= 30
    trust = "high" if flat else "fair" if evidence.anatomy < 5 and evidence.patches >= 5 else "low"
    yield (
        "noise",
        (
            f"{np.median(sd[tissue]):.1f} HU in the middle slice's tissue, from {evidence.patches} flat "
            f"patches of {evidence.region}. Trust: {trust}"
        ),
    )
    if evidence.likeness is not None:
        yield "", f"adjacent slices' noise correlates at {evidence.likeness:.2f}"
    yield (
        "dose",
        (
            f"{np.median(photons):.2g} photons a reading ({photons.min():.2g} to {photons.max():.2g} along "
            f"the scan), each slice to {evidence.scatter:.0%}. Trust: as the noise, but only beside other "
            "scans' figures. It is no CTDI, and iterative reconstruction makes it too high"
        ),
    )

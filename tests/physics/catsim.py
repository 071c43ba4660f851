"""CatSim (gecatsim 1.6.6), set up as ctjax's GE scanner, for the tests and the benchmark."""

import contextlib
import io
import json

import gecatsim
import numpy as np
from gecatsim.reconstruction.pyfiles import recon

from ctjax.physics import spectra
from ctjax.physics.beam import bone_mu

MONO_KEV = 70.9  # where its water has our attenuation


def simulator(folder, mu, grid, scanner, *, kvp=None, samples=1, noise=False):
    """`samples` is the count of rays across each channel, focal spot and view."""
    ct = gecatsim.CatSim()
    ct.resultsName, ct.phantom.filename = str(folder / "scan"), _phantom(folder, mu, grid, kvp)
    ct.phantom.projectorNumThreads = 1
    _set(
        ct.scanner,
        sid=scanner.source_iso_mm,
        sdd=scanner.source_detector_mm,
        detectorRowsPerMod=1,
        detectorRowCount=1,
    )
    _set(
        ct.scanner,
        detectorColCount=scanner.n_channels,
        detectorColSize=scanner.channel_mm,
        detectorColOffset=scanner.channel_offset,
    )
    _set(
        ct.protocol,
        viewsPerRotation=scanner.n_views,
        viewCount=scanner.n_views,
        stopViewId=scanner.n_views - 1,
    )
    _set(ct.protocol, spectrumFilename=f"tungsten_tar7.0_{kvp or 120}_filt.dat")
    _set(
        ct.physics,
        monochromatic=-1 if kvp else MONO_KEV,
        enableQuantumNoise=noise,
        enableElectronicNoise=noise,
    )
    _set(
        ct.physics,
        colSampleCount=1,
        rowSampleCount=1,
        srcXSampleCount=samples,
        srcYSampleCount=1,
        viewSampleCount=samples,
    )
    _set(ct.recon, fov=grid.shape[0] * grid.pixel_mm, imageSize=grid.shape[0], sliceThickness=0.5)
    return ct


def _set(section, **values):
    vars(section).update(values)


def _phantom(folder, mu, grid, kvp):
    bone = np.asarray(bone_mu(mu)) if kvp else 0 * mu
    fractions = {"water": mu - bone, "bone": bone} if kvp else {"water": mu}
    (rows, cols), count = grid.shape, len(fractions)
    for (name, part), pure in zip(fractions.items(), spectra.reference_per_mm(), strict=False):
        (part / pure).astype(np.float32).tofile(folder / f"{name}.raw")
    each = {"volumefractionmap_datatype": "float", "cols": cols, "rows": rows, "slices": 1, "z_size": 50.0}
    each |= {"x_size": grid.pixel_mm, "y_size": grid.pixel_mm}
    each |= {"x_offset": (cols + 1) / 2, "y_offset": (rows + 1) / 2, "z_offset": 1.0}
    record = {"n_materials": count, "mat_name": list(fractions)} | {k: [v] * count for k, v in each.items()}
    record["volumefractionmap_filename"] = [f"{name}.raw" for name in fractions]
    (folder / "phantom.json").write_text(json.dumps(record))
    return str(folder / "phantom.json")


@contextlib.contextmanager
def _silent():
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        yield


def scan(ct):
    """Line integrals (view, channel), with no correction for hardening."""
    with _silent():
        ct.run_all()
    return np.fromfile(f"{ct.resultsName}.prep", np.float32).reshape(ct.protocol.viewCount, -1)


def reconstruct(ct):
    ct.do_Recon = 1
    with _silent():
        recon.recon(ct)


def photons_in_air(ct):
    """Detected in one reading of the central ray, after `scan`."""
    centre = ct.scanner.detectorColCount // 2
    return float((ct.cfg.detFlux * ct.cfg.sim.Wvec)[centre].sum()) * ct.physics.viewSampleCount

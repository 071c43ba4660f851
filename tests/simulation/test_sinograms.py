import numpy as np
import pytest

import ctjax
from ctjax import FanBeam, Grid
from ctjax.cli import main
from ctjax.phantoms.ellipses import Ellipse, ellipse_sinogram

SCANNER = FanBeam(
    300.0, 520.0, 64, 4.0, detector="flat", channel_offset=0.25, angles_rad=np.radians(np.arange(0, 240, 3))
)
SINOGRAM = ellipse_sinogram([Ellipse(10, 5, 40, 30, ctjax.hu_to_mu(0))], SCANNER)
BY_HAND = {
    "sinogram": SINOGRAM,
    "source_iso_mm": 300,
    "source_detector_mm": 520,
    "channel_mm": 4,
    "detector": "flat",
    "angles_rad": SCANNER.angles_rad,
}


@pytest.mark.parametrize("scanner", [SCANNER, FanBeam(300.0, 520.0, 64, 4.0, 80, aperture=2.0)])
def test_a_file_gives_back_what_was_saved(tmp_path, scanner):
    grid = Grid((20, 30), 0.7, (1, 2))
    ctjax.save_sinogram(tmp_path / "a.npz", SINOGRAM, scanner, grid, slice_mm=2.5)
    values, found, *rest = ctjax.load_sinogram(tmp_path / "a.npz")
    np.testing.assert_array_equal(values, SINOGRAM)
    assert (repr(found), *rest) == (repr(scanner), grid, 2.5)
    with pytest.raises(FileExistsError):
        ctjax.save_sinogram(tmp_path / "a.npz", SINOGRAM, scanner)


@pytest.mark.parametrize("solver", ["fbp", "least-squares", "tv"])
def test_the_command_puts_water_in_its_place(tmp_path, solver):
    ctjax.save_sinogram(tmp_path / "a.npz", [SINOGRAM] * 2, SCANNER, Grid((32, 32), 3.0, (10, 5)), slice_mm=2)
    assert main(["reconstruct", str(tmp_path / "a.npz"), str(tmp_path / "out"), "--solver", solver]) == 0
    volume = ctjax.read(tmp_path / "out")
    assert abs(volume.hu[:, 12:20, 10:22].mean()) < 10
    centre = volume.affine @ [*np.argwhere(volume.hu > -500).mean(0), 1]
    np.testing.assert_allclose(centre[:3], [10, -5, 1], atol=0.3)


def test_a_file_made_with_numpy_alone(tmp_path):
    np.savez(tmp_path / "a.npz", **BY_HAND)
    assert main(["reconstruct", str(tmp_path / "a.npz"), str(tmp_path / "mu.npy"), "--size", "32"]) == 0
    assert np.load(tmp_path / "mu.npy")[14:18, 16:20].mean() == pytest.approx(0.0192, rel=0.02)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "format 2"),
        ({"offset": 1}, "holds offset"),
        ({"sinogram": SINOGRAM.T}, "n_views is 64"),
        ({"sinogram": SINOGRAM * np.nan}, "finite"),
        ({"angles_rad": np.arange(0, 240, 3)}, "degrees"),
        ({"detector": np.array({})}, "pickle"),
        ({"channel_mm": "wide"}, "usable"),
    ],
)
def test_a_bad_file_is_refused_by_its_cause(tmp_path, change, message):
    np.savez(tmp_path / "a.npz", **BY_HAND | change)
    with pytest.raises(ValueError, match=message):
        ctjax.load_sinogram(tmp_path / "a.npz")

"""Which low-dose partners are used, and what counts as synthetic."""

import dataclasses

import pytest

import ctjax
from ctjax.studies import load_config
from ctjax.studies.denoising import choose
from tests.data import scans


def chosen(root, **fields):
    return choose(load_config("denoise:quick", {"data.root": root, "denoisers": "tv"} | fields))


def derive(source, folder, **header):
    volume = ctjax.read(source)
    ctjax.write(dataclasses.replace(volume, header=dataclasses.replace(volume.header, **header)), folder)


@pytest.mark.parametrize(
    ("folder", "tags", "fields", "dose"),
    [
        ("quarter_3mm", {}, {}, 0.25),
        ("half dose", {}, {}, 0.5),
        ("low_10pct", {}, {}, 0.1),
        ("b", {"SeriesDescription": "Dose 0.25"}, {}, 0.25),
        ("b", {"XRayTubeCurrent": 52}, {}, 0.25),
        ("low", {}, {"data.pair_dose": 0.25}, 0.25),
        ("low", {}, {}, "is not known"),
        ("low dose 0.5mm", {}, {}, "is not known"),
        ("quarter", {"XRayTubeCurrent": 100}, {}, "is not known"),
        ("b", {"XRayTubeCurrent": 70}, {}, "no setting has its dose, 0.35"),
    ],
)
def test_a_partner_is_used_at_its_own_dose_if_that_is_known(tmp_path, folder, tags, fields, dose):
    root = tmp_path / "a quarter of the archive"
    scans.series(root / "full")
    scans.series(root / folder, seed=1, **tags)
    (patient,), notes = (split := chosen(root, **fields)).test, " ".join(split.notes)
    if isinstance(dose, str):
        assert patient.partner_dose is None and dose in notes
    else:
        assert (patient.partner_dose, notes) == (dose, "")


@pytest.mark.parametrize("header", [{"dose_fraction": 0.25}, {"description": "denoised by a CNN"}])
def test_what_ctjax_made_is_neither_a_partner_nor_a_full_dose(tmp_path, header):
    scans.series(tmp_path / "full")
    derive(tmp_path / "full", tmp_path / "a_quarter", **header)
    split = chosen(tmp_path, **{"data.pair_dose": 0.25})
    assert split.test[0].partner_dose is None and "ctjax made one of the two" in split.notes[0]

    scans.series(tmp_path / "real_quarter", seed=1)
    (patient,) = chosen(tmp_path).test
    assert (patient.series.low_dose.path.name, patient.partner_dose) == ("real_quarter", 0.25)


def test_mayos_pairs_are_at_quarter_dose(real_data):
    assert [one.partner_dose for one in chosen(real_data / "mayo" / "pairs").test] == [0.25, 0.25]


@pytest.mark.parametrize("name", ["dicom", "scan.nii.gz"])
def test_a_phantom_on_disk_is_still_synthetic(tmp_path, name):
    ctjax.write(ctjax.phantoms.abdomen(0, n_slices=2, size=64, pixel_mm=7).volume, tmp_path / name)
    assert chosen(tmp_path).test[0].synthetic

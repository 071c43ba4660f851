"""The quick header reader against pydicom."""

import io

import numpy as np
import pytest
from pydicom import Dataset, uid
from pydicom.datadict import keyword_dict

from ctjax.data.dicom.headers import parse_fully, skim
from tests.data import scans


def assert_same_as_pydicom(data):
    quick, full = skim(data), parse_fully(io.BytesIO(data))
    assert quick[1:] == full[1:]
    keywords = [keyword for keyword, tag in keyword_dict.items() if tag in full.tags._elements]
    assert len(keywords) > 20
    for keyword in keywords:
        assert quick.tags.values(keyword) == full.tags.values(keyword), keyword


def nested(rng, depth):
    """Items that hold tags of the image itself, which must not be taken for its own."""
    items = [Dataset() for _ in range(rng.integers(3))]
    for item in items:
        item.Rows, item.PatientID = 7, "inner"
        item.is_undefined_length_sequence_item = bool(rng.integers(2))
        if depth:
            item.ContentSequence = nested(rng, depth - 1)
            item["ContentSequence"].is_undefined_length = bool(rng.integers(2))
    return items


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian])
def test_random_sequences(tmp_path, syntax):
    rng = np.random.default_rng(0)
    for _ in range(20):
        (dataset,) = scans.slices(
            scans.noise(1), SpecificCharacterSet="ISO_IR 100", SeriesDescription="Schädel"
        )
        for keyword in ("ReferencedImageSequence", "IconImageSequence"):
            setattr(dataset, keyword, nested(rng, 2))
            dataset[keyword].is_undefined_length = bool(rng.integers(2))
        data = scans.save([dataset], tmp_path, syntax=syntax)[0].read_bytes()
        assert_same_as_pydicom(data)
        assert skim(data).tags.text("SeriesDescription") == "Schädel"


def test_real_headers(real_data):
    folders = [*real_data.glob("body/*"), *real_data.glob("mayo/L*"), *real_data.glob("export/*/*")]
    assert folders
    for folder in folders:
        assert_same_as_pydicom(max(folder.iterdir()).read_bytes())

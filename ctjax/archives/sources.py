"""The scans of a tree or a manifest, and the place of each in a mirror of it."""

import collections
import dataclasses
import itertools
import os
import re
from collections.abc import Iterable
from pathlib import Path

from ctjax.data.cohorts.series import Series
from ctjax.data.cohorts.survey import survey
from ctjax.data.exclusions import Exclusion, listed
from ctjax.data.files import file_suffix, image_suffix, is_folder_name, is_manifest, walk

# What lies beside a scan without being another one.
_INCIDENTAL = re.compile(r"a copy|localizer|modality|not a |a re(port|ference)|a DICOM|.*not an axial")


@dataclasses.dataclass(frozen=True)
class Archive:
    root: Path
    series: list[Series]
    skipped: list[Exclusion]

    @property
    def is_one_scan(self) -> bool:
        """Whether `read` of the root gives the one series and passes over no other, good or bad."""
        dicom = [one for one in self.series if not image_suffix(one.path)]
        if len(dicom or self.series) != 1:
            return False
        scan = (dicom or self.series)[0]
        folders = {file.parent for file in scan.files}
        failed = [one for one in self.skipped if not _INCIDENTAL.match(one.cause)]
        failed = [one for one in failed if not (dicom and "mask" in one.reason)]
        others = [one.path for one in self.series if one is not scan] + [one.path for one in failed]
        beside = bool(dicom) and all(folders & {path, path.parent} for path in others)
        return not others or (beside and not any(one.detail.startswith("series ") for one in failed))

    def places(self, taken: Iterable[Path] = ()) -> dict[Series, Path]:
        """Relative to the mirror's top. DICOM that shares its folder gets a new one inside it."""
        own = {one: self._mirrored(one) for one in self.series}
        uses = collections.Counter(itertools.chain(own.values(), taken, [Path()]))
        above = {folder for place in uses for folder in place.parents}

        def is_free(one: Series, place: Path) -> bool:
            fits = (one.path.is_file() and one.n_slices == 1) or is_folder_name(place)
            return bool(image_suffix(one.path)) or (uses[place] == 1 and place not in above and fits)

        return {one: place if is_free(one, place) else place / _folder(one) for one, place in own.items()}

    def _mirrored(self, one: Series) -> Path:
        place = one.path.relative_to(self.root)
        if image_suffix(one.path) or one.path.is_dir():
            return place
        if one.n_slices == 1:
            return place if file_suffix(place) == ".dcm" else place.with_name(f"{place.name}.dcm")
        return place.with_suffix("") if file_suffix(place) else place  # its frames become files


def find(source: Path, out: Path) -> Archive:
    """Indexes a manifest, a folder but for `out`, or one file."""
    if is_manifest(source):
        from ctjax.data.cohorts.manifests import read_manifest

        series, skipped = read_manifest(source)
        root = Path(os.path.commonpath([one.path.parent for one in series] or [source.parent]))
    else:
        inside = out.resolve() != source.resolve() and out.resolve().is_relative_to(source.resolve())
        folders = (
            files
            for files in walk(source)
            if not (inside and files[0].resolve().is_relative_to(out.resolve()))
        )
        root, (series, skipped) = source, survey(itertools.chain.from_iterable(folders))
    return Archive(root, series, [one for one in skipped if not one.is_clutter or one.path.suffix == ".npy"])


def check_not_empty(archive: Archive, source: Path) -> None:
    if not archive.series:
        reasons = listed(archive.skipped, 10, "\n  ") or "it has no DICOM files or volumes"
        raise ValueError(f"{source} holds no usable CT series:\n  {reasons}")


def _folder(one: Series) -> str:
    number = one.details.identity.series_number
    return f"{number}_{one.name}" if number.isdecimal() else one.name

"""One scan in, one scan out."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import ctjax
from ctjax.archives.changes import Change, denoising
from ctjax.data.files import check_destination, file_suffix, stem
from ctjax.data.volume import Volume


class Request(NamedTuple):
    """A command's files. `preview` is the page's path, or True for the usual one."""

    source: Path
    out: Path
    series: str | None = None
    spacing_mm: Sequence[float] | None = None
    labels: Path | None = None
    preview: Path | bool = False
    overwrite: bool = False

    def read(self) -> Volume:
        return ctjax.read(self.source, series=self.series, spacing_mm=self.spacing_mm)

    def page(self, usual: Path) -> Path | None:
        """Where the preview goes, once it is clear that it may."""
        page = usual if self.preview is True else self.preview or None
        if page and page.suffix.lower() != ".html":
            raise ValueError(f"The preview {page} must be the name of an .html file.")
        if page and page.exists() and not self.overwrite and not (page == usual and page.parent == self.out):
            raise FileExistsError(f"{page} already exists. Set overwrite to replace it.")
        return page


def change_one(request: Request, change: Change) -> str:
    """Writes the changed scan, and beside it the labels and the preview. Returns what to print."""
    out, labels, page = request.out, request.labels, _checked(request)
    labels_out = labels and out.with_name(f"{stem(out)}_labels{file_suffix(labels)}")
    if labels_out:
        for source in (request.source, labels):
            check_destination(labels_out, source=source, overwrite=request.overwrite)
        check_destination(out, source=labels, overwrite=request.overwrite)
    before = request.read()
    mask = ctjax.data.read_mask(labels, like=before) if labels else None
    after = change.make(before)
    ctjax.write(after, out, overwrite=request.overwrite)
    lines = [*after.header.notes, f"Wrote {len(after.hu)} slices to {out}."]
    if labels_out and mask is not None:
        carried = ctjax.data.carry_mask(mask, before, after)
        ctjax.data.write_mask(carried, labels_out, like=after, overwrite=request.overwrite)
        lines.append(f"Wrote their labels to {labels_out}.")
    return "\n".join(lines + ([_previewed(page, before, after)] if page else []))


def denoise_one(request: Request, model: Any, strength: float | None) -> str:
    """A few slices at a time, unless the whole is needed."""
    if request.spacing_mm or request.preview or request.source.suffix.lower() == ".npy":
        return change_one(request, denoising(model, strength))
    options: dict[str, Any] = {"strength": strength, "series": request.series, "overwrite": request.overwrite}
    count = ctjax.inference.denoise_series(
        request.source, request.out, model=model, progress_bar=True, **options
    )
    return f"Wrote {count} slices to {request.out}."


def _checked(request: Request) -> Path | None:
    check_destination(request.out, source=request.source, overwrite=request.overwrite)
    if request.labels and not (file_suffix(request.labels) and request.labels.is_file()):
        raise ValueError(f"The labels of one scan must be a mask's file, and {request.labels} is none.")
    return request.page(request.out.with_name(f"{stem(request.out)}_preview.html"))


def _previewed(page: Path, before: Volume, after: Volume) -> str:
    from ctjax.archives.preview import row, write_preview

    write_preview(page, [row("", before, after)], 1)
    return f"Wrote the preview {page}."

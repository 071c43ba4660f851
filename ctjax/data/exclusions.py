"""Why a file or a series was not used."""

import dataclasses
from pathlib import Path

DAMAGED = "truncated or damaged file"
UNREADABLE = "unreadable file"
NOT_DICOM = "not a DICOM file"
DIRECTORY = "a DICOM directory"


@dataclasses.dataclass(frozen=True)
class Exclusion:
    """A file or series that was left out.

    Attributes:
        path: The file or folder. Paths can hold names, so keep it out of what is published.
        cause: A fixed phrase, such as "localizer", that is safe to publish.
        detail: The particulars and what to do, which may name other files.
    """

    path: Path
    cause: str
    detail: str = ""

    @property
    def reason(self) -> str:
        return f"{self.cause}: {self.detail}" if self.detail else self.cause

    @property
    def is_clutter(self) -> bool:
        """Whether the file is plainly no image, so that leaving it out is not worth a word."""
        named_dicom = self.path.suffix.lower() in (".dcm", ".ima", ".dicom")
        return self.cause == DIRECTORY or (self.cause == NOT_DICOM and not named_dicom)

    def __str__(self) -> str:
        return f"{self.path}: {self.reason}"


class UnusableError(ValueError):
    """Input that cannot give a volume. The arguments are those of `Exclusion`."""

    def __init__(self, path: Path, cause: str, detail: str = "") -> None:
        super().__init__(path, cause, detail)
        self.exclusion = Exclusion(Path(path), cause, detail)

    def __str__(self) -> str:
        return str(self.exclusion)


class DataWarning(UserWarning):
    """The result is right, but something was left out, is missing or had to be changed."""


def listed(items: list, limit: int = 10, separator: str = ", ") -> str:
    """Joins the first `limit` items and counts the others."""
    more = [f"and {len(items) - limit:,} more"] if len(items) > limit else []
    return separator.join([*map(str, items[:limit]), *more])

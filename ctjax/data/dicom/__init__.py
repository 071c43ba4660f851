"""From tags to frames to series, and writing a derived series."""

import sys

# GDCM, which pydicom imports, takes anything named `dl` for a module of Python 2, and fails on it.
_own = sys.modules.pop("dl", None)
sys.modules["dl"] = None  # type: ignore[assignment]
try:
    import gdcm  # noqa: F401
finally:
    del sys.modules["dl"]
    if _own:
        sys.modules["dl"] = _own

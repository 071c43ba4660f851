"""Files that hold a whole volume: NIfTI, NRRD, MetaImage and NumPy's."""

import ctjax.data.dicom  # noqa: F401 (nibabel imports pydicom, which needs what that package does first)

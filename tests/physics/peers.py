"""ASTRA, set up in ctjax's conventions."""

import astra
import numpy as np


class Astra:
    """`line_fanflat` on the CPU, for a centred grid and a flat detector."""

    def __init__(self, grid, scanner):
        beta = np.asarray(scanner.beta_rad, float)
        to_source, along = (
            np.stack([-np.sin(beta), np.cos(beta)], 1),
            np.stack([np.cos(beta), np.sin(beta)], 1),
        )
        behind = scanner.source_iso_mm - scanner.source_detector_mm
        detector = behind * to_source + scanner.channel_offset * scanner.channel_mm * along
        vectors = np.hstack([scanner.source_iso_mm * to_source, detector, scanner.channel_mm * along])
        rays = astra.create_proj_geom("fanflat_vec", scanner.n_channels, vectors / grid.pixel_mm)
        self.projector = astra.create_projector("line_fanflat", rays, astra.create_vol_geom(*grid.shape))
        self.pixel_mm = grid.pixel_mm

    def _run(self, create, x):
        identifier, result = create(np.asarray(x, np.float32), self.projector)
        astra.data2d.delete(identifier)
        return result * self.pixel_mm

    def project(self, image):
        return self._run(astra.create_sino, image)

    def backproject(self, sinogram):
        return self._run(astra.create_backprojection, sinogram)

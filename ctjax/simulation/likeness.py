"""Aims a scan at another site's protocol, from one example of it."""

import dataclasses
from typing import NamedTuple

import numpy as np

from ctjax.data.volume import Volume
from ctjax.physics.kernels import kernel_name
from ctjax.simulation import slabs
from ctjax.simulation.acquisition import Acquisition
from ctjax.simulation.protocol import LEAST_DOSE, Protocol
from ctjax.simulation.source import RAY_MM_A_VIEW


class Aim(NamedTuple):
    own: Acquisition
    example: Acquisition

    @property
    def dose(self) -> float | None:
        """The example's photons over the source's. Their noise would also compare the patients' sizes."""
        if not self.example.evidence.region:
            return None
        own, example = (
            np.median(x.photons) * x.scanner.n_views / x.scanner.ray_mm * RAY_MM_A_VIEW for x in self
        )
        return float(example / own)

    def protocol(self, asked: Protocol) -> Protocol:
        """What the source allows of the example's protocol. What was `asked` comes first."""
        layout, thickness_mm = self.own.layout, self.example.layout.thickness_mm
        longest_mm = min(end - start for start, end in slabs.runs_mm(layout))
        aims = {
            "kernel": self.example.kernel if self.example.evidence.kernel_from != "default" else None,
            "thickness": thickness_mm if thickness_mm <= longest_mm + 0.1 else None,
            "dose": float(f"{np.clip(self.dose or 1, LEAST_DOSE, 1):.2g}"),
        }
        return asked.changed(**{name: x for name, x in aims.items() if name not in asked.levels})

    def noted(self, result: Volume, asked: Protocol) -> Volume:
        """With what was aimed at beside what was reached."""
        example, header, dose = self.example, result.header, self.dose
        reached = header.dose_fraction / self.own.layout.header.dose_fraction
        lines = {
            "kernel": (
                f"{example.kernel} (by the example's {example.evidence.kernel_from})",
                kernel_name(header.kernel) or self.own.kernel,
                "kernel" in header.partial and "in part",
            ),
            "thickness": (
                f"{example.layout.thickness_mm:g} mm",
                f"{result.thickness_mm:g} mm",
                "in part"
                if "thickness" in header.partial
                else result.thickness_mm < example.layout.thickness_mm - 0.05
                and "the scan is too short for more",
            ),
            "dose": (
                f"{dose:.2g} of the source's" if dose else "none, since the example has no noise",
                f"{reached:.2g}",
                bool(dose and dose > 1.1) and "noise cannot be taken out",
            ),
        }
        lines = {name: line for name, line in lines.items() if name not in asked.levels}
        notes = [
            f"Like the example's {name}: aimed at {aim}, reached {got}{f'; {why}' if why else ''}."
            for name, (aim, got, why) in lines.items()
        ]
        partial = tuple(dict.fromkeys([*header.partial, *(name for name, line in lines.items() if line[2])]))
        faithful = tuple(name for name in header.faithful if name not in partial)
        header = dataclasses.replace(
            header, notes=(*notes, *header.notes), partial=partial, faithful=faithful
        )
        return dataclasses.replace(result, header=header)

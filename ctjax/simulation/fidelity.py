"""Which of a rescan's changes are as a scanner would make them, and which the source cannot give in full."""

from typing import Any

from ctjax.physics.kernels import kernel_name
from ctjax.simulation.planning import Plan
from ctjax.simulation.protocol import Protocol
from ctjax.simulation.source import kept_spectrum, noise_spectrum

_LEAST_HELD = 0.8


def verdict(plan: Plan, done: Protocol) -> dict[str, Any]:
    """The header's `faithful`, `partial` and `notes`."""
    short = shortfalls(plan)
    notes = [*_stand_ins(plan), *(f"Partial: {text}." for text in short.values())]
    return {
        "faithful": tuple(name for name in done.levels if name not in short),
        "partial": tuple(short),
        "notes": tuple(notes),
    }


def _held(plan: Plan) -> float:
    """Of the power that the new kernel passes, the share that filtering the source gives back."""
    source, window = plan.acquisition.source, plan.change.window
    kept, whole = (
        f(source, window, source.pixel_mm, source.pixel_mm, 17).sum() for f in (kept_spectrum, noise_spectrum)
    )
    return float(kept / whole / source.held)


def shortfalls(plan: Plan) -> dict[str, str]:
    """Why, for each variable that can only partly be made."""
    if plan.acquisition.noise_free:
        return {}
    layout, found = plan.layout, {}
    if not plan.same_kernel and (share := _held(plan)) < _LEAST_HELD:
        found["kernel"] = f"the source holds {share:.0%} of what this kernel passes; the rest is only noise"
    if plan.thickness_mm < layout.thickness_mm - 0.05:
        found["thickness"] = f"slices of {layout.thickness_mm:g} mm hold only part of what thinner ones show"
    if plan.beam:
        found["kvp"] = "iodine and bone are told apart by their HU alone"
    return found


def _stand_ins(plan: Plan) -> list[str]:
    acquisition, asked, notes = plan.acquisition, plan.protocol.kernel, []
    if isinstance(asked, str) and (used := kernel_name(asked) or asked).upper() != asked.strip().upper():
        notes.append(f"Kernel {asked} was simulated as {used}, the nearest that is known.")
    if not plan.same_kernel and not acquisition.noise_free and isinstance(acquisition.kernel, str):
        how = {"tag": "its tag", "noise": "its noise; --source-kernel names another", "default": "default"}
        if acquisition.evidence.kernel_from in how:
            origin = how[acquisition.evidence.kernel_from]
            notes.append(f"The source's kernel was taken to be {acquisition.kernel}, by {origin}.")
    return notes

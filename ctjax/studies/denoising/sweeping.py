"""Puts denoisers through the settings, on any patients."""

import dataclasses
from collections.abc import Mapping, Sequence

import jax
from tqdm.auto import tqdm

from ctjax.data.volume import Volume
from ctjax.simulation.acquisition import ROUTINE_NOISE_HU
from ctjax.studies.denoising import tasks
from ctjax.studies.denoising.denoisers import Spec, as_denoiser
from ctjax.studies.denoising.discs import Background
from ctjax.studies.denoising.quality import CLOSE_UP_MM, measure_quality
from ctjax.studies.denoising.regions import find_regions
from ctjax.studies.denoising.settings import Setting, levels
from ctjax.studies.denoising.sites import choose_sites
from ctjax.studies.denoising.subjects import clinical_scan
from ctjax.studies.patients import Subject
from ctjax.studies.workdir import versions
from ctjax.sweeping.results import Results

_PICTURED = 3  # patients, as in the paper's Figure 2


def sweep(
    denoisers: Mapping[str, Spec],
    patients: Mapping[str, Volume] | Sequence[Subject],
    settings: Sequence[Setting],
    key: jax.Array,
    *,
    sites: int = 1,
    resolution_draws: int = 0,
    observer_draws: int = 0,
    observer_settings: Sequence[str] = (),
    livers: int = 1,
    scanner: str = "siemens",
    noise_hu: float = ROUTINE_NOISE_HU,
    kvp: float | None = None,
) -> Results:
    """Scores each denoiser at each setting. `.rows` are those of results.csv; `.save` stores them.

    Args:
        denoisers: By name: a function of a `Volume`, a model or its folder, or "gaussian", "tv" or "nlm".
        patients: Full-dose scans by name.
        settings: As from `one_at_a_time`, the baseline first.
        key: Decides all noise.
        sites: Places along each patient to score.
        resolution_draws: Noise draws for the task transfer function, or 0 to leave it out.
        observer_draws: Noise draws, 2 or more, for detectability and noise spectra, or 0 to leave them out.
        observer_settings: The names of the settings to measure those at, besides the baseline.
        livers: How many of the patients get lesions.
        scanner: Whose noise is simulated.
        noise_hu: The uniform cylinder's noise at full dose, 3 mm and D30.
        kvp: Of the tube that scans the cylinder and any volumes; without one, a single energy.
    """
    check_names(denoisers)
    ready = {name: as_denoiser(spec) for name, spec in denoisers.items()}
    subjects = (
        [_subject(*item, scanner, kvp) for item in patients.items()]
        if isinstance(patients, Mapping)
        else patients
    )
    facts = {"baseline": levels(settings[0].protocol), "close_up_mm": CLOSE_UP_MM, "versions": versions()}
    results = Results("denoise", facts | {"settings": [s.name for s in settings], "models": list(ready)})
    keys, thicknesses = jax.random.split(key, 4), [setting.protocol.thickness_mm or 0 for setting in settings]
    backgrounds: list[Background] = []
    why = f"is damaged, or shorter than one {thicknesses[0]:g} mm slice"
    for subject in tqdm(subjects, desc="sweeping", unit="patient"):
        scan = subject.load()
        chosen = choose_sites(scan, sites, thicknesses[0], max(thicknesses)) if scan else []
        if scan is None or not chosen:
            results.notes.append(f"{subject.name} {why}, and sits out.")
            continue
        measure_quality(scan, chosen, settings, ready, keys[0], results)
        if (
            len(backgrounds) < livers
            and (regions := find_regions(scan, chosen[0], thicknesses[0])).liver.any()
        ):
            # Repeats need new noise each time, which a real pair cannot give.
            backgrounds.append(Background(dataclasses.replace(scan, measured=None), chosen[0], regions))
        _drop_spare_pictures(results)
    if not results.rows:
        raise ValueError(f"Every test series {why}.")

    if resolution_draws or observer_draws:
        uniform = tasks.uniform_background(settings, scanner, noise_hu, kvp)
    if resolution_draws:
        tasks.measure_resolution(uniform, settings, ready, keys[1], results, draws=resolution_draws)
    if observer_draws:
        observed = [setting for setting in settings if setting.name in ("baseline", *observer_settings)]
        tasks.measure_detectability(
            "cylinder", [uniform], observed, ready, keys[2], results, draws=observer_draws
        )
        tasks.measure_detectability(
            "liver", backgrounds, observed, ready, keys[3], results, draws=observer_draws
        )
    return results


def check_names(denoisers: Mapping[str, object]) -> None:
    if not denoisers or any(name in ("input", "full") or "/" in name for name in denoisers):
        raise ValueError(
            "Give at least one denoiser. Its name may not be 'input' or 'full', or hold a slash."
        )


def _subject(name: str, volume: Volume, scanner: str, kvp: float | None) -> Subject:
    name = name.replace("/", "-")
    return Subject(name, None, lambda: clinical_scan(name, volume, scanner).at_kvp(kvp))


def _drop_spare_pictures(results: Results) -> None:
    """Keeps those with the clearest features, so that memory does not grow with the cohort."""
    features = sorted((-float(x), name) for name, x in results.arrays.items() if name.startswith("feature/"))
    best = results.facts["pictured"] = [name.removeprefix("feature/") for _, name in features[:_PICTURED]]
    for name in list(results.arrays):
        kind, subject = name.split("/")[:2]
        if subject not in (best[:1] if kind == "close-up" else best):
            del results.arrays[name]

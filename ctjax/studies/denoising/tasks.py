"""What the paper leaves undone: resolution, noise texture and low-contrast detectability."""

import collections
from collections.abc import Mapping, Sequence

import jax
import numpy as np
from tqdm.auto import tqdm

from ctjax import metrics
from ctjax.phantoms import CCT189_DISCS, cylinder
from ctjax.simulation.acquisition import phantom_acquisition
from ctjax.studies.denoising.denoisers import Denoiser
from ctjax.studies.denoising.discs import Background, Disc, Patches, disc_patches
from ctjax.studies.denoising.regions import Regions
from ctjax.studies.denoising.settings import Setting
from ctjax.studies.denoising.sites import Site
from ctjax.studies.patients import Scan
from ctjax.sweeping.results import Results

RESOLUTION_DISCS = ((10.0, 15.0), (10.0, 40.0), (10.0, 120.0))
LIVER_LESION = (6.0, -15.0)
_FEWEST_PATCHES = 8  # for the observer's five channels


def uniform_background(
    settings: Sequence[Setting], scanner: str, noise_hu: float, kvp: float | None = None
) -> Background:
    """A 200 mm cylinder of soft tissue, with the full-dose noise that the patients have."""
    length = int(np.ceil(3 * max(setting.protocol.thickness_mm or 0 for setting in settings))) | 1
    volume = cylinder(hu=60.0, n_slices=length)
    scan = Scan(
        "cylinder", volume, phantom_acquisition(volume, scanner=scanner, noise_hu=noise_hu).at_kvp(kvp)
    )
    inner = metrics.Circle(255.5, 255.5, 70.0).mask(volume.hu.shape[1:], volume.pixel_mm[0])
    return Background(scan, Site(0.0, 3), Regions(volume.take(length // 2), None, inner))


def measure_resolution(
    background: Background,
    settings: Sequence[Setting],
    denoisers: Mapping[str, Denoiser],
    key: jax.Array,
    results: Results,
    *,
    draws: int,
) -> None:
    """TTF50 for each noise draw, which stands in for a patient in the t tests, and the curve of all draws."""
    edges = collections.defaultdict(list)
    for draw in tqdm(range(draws), desc="resolution", unit="draw"):
        own = jax.random.fold_in(key, draw)
        for patches in disc_patches(background, settings, RESOLUTION_DISCS, denoisers, own, apart_mm=24.0):
            for disc, images in patches.present.items():
                for model, present in images.items():
                    edges[model, patches.setting, disc, patches.pixel_mm].append(
                        present - patches.absent[model]
                    )
    for (model, setting, (diameter, contrast), pixel_mm), differences in edges.items():
        *singles, whole = (
            metrics.task_transfer_function(difference, pixel_mm, diameter_mm=diameter)
            for difference in (*differences, np.stack(differences))
        )
        for draw, single in enumerate(singles):
            if single:
                values = {"ttf50": single.ttf50_per_mm, "contrast_kept": single.contrast_hu / contrast}
                results.add(
                    model, setting, f"cylinder-{draw}", {f"{k}_{contrast:g}hu": v for k, v in values.items()}
                )
        if whole:
            results.arrays[f"ttf/{model}/{setting}/{contrast:g}"] = np.stack(
                [whole.frequency_per_mm, whole.ttf]
            )


def measure_detectability(
    name: str,
    backgrounds: Sequence[Background],
    settings: Sequence[Setting],
    denoisers: Mapping[str, Denoiser],
    key: jax.Array,
    results: Results,
    *,
    draws: int,
) -> None:
    """The observer's d' and the noise spectrum in `name`, "cylinder" or "liver", pooled over backgrounds."""
    discs, apart_mm = (CCT189_DISCS, 32.0) if name == "cylinder" else ((LIVER_LESION,), 24.0)
    found: dict[str, dict[int, list[Patches]]] = collections.defaultdict(
        lambda: collections.defaultdict(list)
    )
    for job in tqdm(range(len(backgrounds) * draws), desc=f"detectability, {name}", unit="draw"):
        own, background = jax.random.fold_in(key, job), backgrounds[job // draws]
        for patches in disc_patches(background, settings, discs, denoisers, own, apart_mm=apart_mm):
            found[patches.setting][job // draws].append(patches)
    for setting, repeats in found.items():
        for model in ("input", *denoisers):
            values = _spectrum(list(repeats.values()), model, f"nps/{model}/{setting}/{name}", results)
            for disc in discs:
                values |= _observer([patches for one in repeats.values() for patches in one], model, disc)
            results.add(model, setting, name, values)


def _spectrum(
    repeats: list[list[Patches]], model: str, name: str, results: Results
) -> dict[str, float | None]:
    noise = [
        metrics.noise_from_repeats(np.stack([patches.absent[model] for patches in one])) for one in repeats
    ]
    spectrum = metrics.noise_power_spectrum(np.concatenate(noise, 1), repeats[0][0].pixel_mm)
    results.arrays[name] = np.stack([spectrum.frequency_per_mm, spectrum.radial])
    return {"nps_sd_hu": spectrum.sd_hu, "nps_mean_per_mm": spectrum.mean_frequency_per_mm}


def _observer(draws: list[Patches], model: str, disc: Disc) -> dict[str, float | None]:
    absent = np.concatenate([patches.absent[model] for patches in draws])
    present = np.concatenate([patches.present[disc][model] for patches in draws])
    if len(absent) < _FEWEST_PATCHES:
        return {}
    channels = metrics.laguerre_gauss_channels(absent.shape, draws[0].pixel_mm, diameter_mm=disc[0])
    found, task = (
        metrics.hotelling_observer(present, absent, channels, paired=True),
        f"{disc[0]:g}mm_{abs(disc[1]):g}hu",
    )
    scores = {"dprime": (found.d_prime, *found.d_prime_interval), "auc": (found.auc, *found.auc_interval)}
    return {
        f"{score}_{task}{end}": value
        for score, values in scores.items()
        for end, value in zip(("", "_low", "_high"), values, strict=True)
    }

"""Tiny noisy scans whose right answers are known, and models of them."""

import jax
import nibabel
import numpy as np

import ctjax

KEY = jax.random.key(0)
SPACING_MM = (2.0, 3.0, 3.0)
_Y, _X = (np.indices((64, 64)) - 31.5) * 3


def rod(seed):
    """Off centre, so that a flip shows, and partly outside a field of 100 mm."""
    return np.broadcast_to(np.hypot(_Y + 10, _X - 40) < 18 + seed, (7, 64, 64))


def scan(seed):
    hu = np.where(np.hypot(_Y, _X) < 85, 40.0, -1000.0) + 600 * rod(seed)
    hu += np.random.default_rng(seed).normal(0, 10, hu.shape)
    return ctjax.Volume.from_array(hu.round(), SPACING_MM)


def scans(count=4):
    return {f"p{seed}": scan(seed) for seed in range(count)}


def bright(volume):
    return volume.hu > 340


def noise(volume):
    return {"noise": float(volume.hu[:, 24:40, 14:28].std())}


def sweep(model, patients=None, **options):
    options = {"vary": {"dose": 0.25}, "photons": 2e4} | options
    return ctjax.sweep(model, scans() if patients is None else patients, KEY, **options)


def verdicts(results):
    return {(row["setting"], row["metric"]): row["verdict"] for row in results.verdicts}


def save_ras(array, path, shift_mm=0.0):
    """In RAS with the slices first, which is not the order that a Volume has."""
    path.parent.mkdir(parents=True, exist_ok=True)
    affine = np.array([[0, 3, 0, -94.5], [0, 0, 3, -94.5], [2, 0, 0, shift_mm], [0, 0, 0, 1]])
    nibabel.save(nibabel.Nifti1Image(array[:, ::-1, ::-1].transpose(0, 2, 1).astype(np.int16), affine), path)


def nnunet(folder, count=3):
    for seed in range(count):
        save_ras(scan(seed).hu, folder / "imagesTr" / f"smith_{seed:04d}_0000.nii.gz")
        save_ras(rod(seed), folder / "labelsTr" / f"smith_{seed:04d}.nii.gz")
    (folder / "dataset.json").write_text(
        '{"channel_names": {"0": "CT"}, "labels": {"background": 0, "Rod": 1}}'
    )
    return folder

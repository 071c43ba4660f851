"""Made the files in 0.1.0/, with that release installed: python make.py FOLDER. All data are synthetic.

Those files are never made again. A later release that changes a format adds a folder of its own.
"""

import contextlib
import shutil
import sys
from pathlib import Path

import jax
import numpy as np
import optax

import ctjax
from ctjax.cli import main
from ctjax.models import ResidualDenoiser

DENOISE = (
    "denoise:quick denoisers=cnn data.train_patients=1 data.test_patients=2 data.slices=3 data.scanner=ge "
    "baseline.matrix=64 model.features=8 model.blocks=1 train.steps=20 train.patch_size=16 sweep.fov_mm= "
    "sweep.kernel= sweep.thickness_mm= sweep.dose=0.5 tasks.resolution_draws=0 tasks.observer_draws=0"
)
TRIAGE = (
    "triage:quick arms=windows,learned data.train_heads=8 data.validation_heads=7 data.test_heads=13 "
    "data.error_heads=1 frame.n_slices=4 frame.slice_mm=30 frame.matrix=32 frame.size=16 model.blocks=1 "
    "model.growth=2 model.stem_features=4 train.epochs=2 train.batch_size=8 stress.dose= "
    "stress.every_nth_view=1,4"
)


def command(study, workdir):
    config, *fields = study.split()
    return ["run", config, "--workdir", str(workdir), *(f"--config.{field}" for field in fields)]


def train(workdir, steps):
    def batch(step):
        noisy = np.random.RandomState(step).normal(0, 20, (4, 8, 8, 3)).astype(np.float32)
        return noisy, 0 * noisy[..., :1]

    options = {"key": jax.random.key(0), "steps": steps, "validate_every": 2, "progress_bar": False}
    return ctjax.training.train(
        ResidualDenoiser(8, 1), optax.squared_error, batch, optax.sgd(1e-6, 0.9), workdir=workdir, **options
    )


def flat(tree):
    return np.concatenate([np.ravel(x) for x in jax.tree.leaves(tree)])


def make_scans():
    for number in (1, 2):
        volume = ctjax.phantoms.head(number, n_slices=4, slice_mm=30.0, size=32, pixel_mm=250 / 32).volume
        ctjax.write(volume, f"heads/h{number}" + ".nii.gz" * (number == 2))
    main(["index", "heads", "--out", "manifest.csv"])
    grid, scanner = ctjax.Grid((32, 32), 250 / 32), ctjax.FanBeam(541.0, 949.0, 56, 16.0, 62)
    sinogram = ctjax.project(ctjax.hu_to_mu(ctjax.read("heads/h2.nii.gz").hu[2]), grid, scanner)
    ctjax.save_sinogram("sinogram.npz", sinogram, scanner, grid, slice_mm=30.0)
    return {"sinogram": sinogram}


def make_runs():
    for name, study in {"denoise": DENOISE, "triage": TRIAGE}.items():
        assert main(command(study, name)) == 0
        for derived in ("cache", "figures"):
            shutil.rmtree(Path(name, derived), ignore_errors=True)
        Path(name, "report.html").unlink()
    shutil.rmtree("triage/checkpoints")
    train("training", 4)
    shutil.copytree("training", "further")
    weights = flat(train("further", 6).last)
    shutil.rmtree("further")
    return {"weights_at_step_6": weights}


def apply_models():
    hu = ctjax.phantoms.abdomen(7, n_slices=3, size=256, pixel_mm=0.8).volume.hu[:, 100:161, 150:225]
    hu = (hu + np.random.default_rng(0).normal(0, 25, hu.shape)).round()
    hu[:, :, :5], hu[:, 30:33, 40:43], hu[1, 10, 20] = -2000, 3000, 900  # filler, metal and a fine detail
    volume, head = ctjax.Volume.from_array(hu, (2, 0.7, 0.8)), ctjax.read("heads/h1")
    found = {"noisy": hu.astype(np.int16), "shipped": ctjax.denoise(volume).hu}
    found["huber"] = ctjax.denoise(volume, model=ctjax.load_model("denoise")).hu
    for arm in ("windows", "learned"):
        model = ctjax.load_model(f"triage/models/{arm}-seed-0")
        found[f"{arm}_logit"] = ctjax.inference.classify(head, model=model).logit
    return found


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir()
    with contextlib.chdir(sys.argv[1]):
        np.savez_compressed("outputs.npz", **make_scans(), **make_runs(), **apply_models())
        for marker in Path().rglob("commit_success.txt"):  # Orbax notes the whole path in these
            marker.write_text(marker.read_text().replace(f"{Path.cwd()}/", ""))

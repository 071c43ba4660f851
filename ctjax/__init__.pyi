from . import data, inference, metrics, models, phantoms, physics, report, studies, training
from .data import Volume, read, write
from .inference import denoise, load_model
from .physics.beam import Beam
from .physics.dose import add_noise, incident_photons, lower_dose
from .physics.geometry import GE_LIGHTSPEED, SIEMENS_FLASH, FanBeam, Grid
from .physics.iterative import least_squares, total_variation
from .physics.kernels import kernel_response
from .physics.projector import backproject, fbp, project
from .physics.scanning import scan
from .physics.units import hu_to_mu, mu_to_hu
from .simulation.acquisition import estimate_acquisition, phantom_acquisition
from .simulation.augment import Augment
from .simulation.planning import simulate
from .simulation.protocol import Protocol
from .simulation.rescanning import rescan, twins
from .simulation.sinograms import load_sinogram, save_sinogram
from .simulation.transform import AugmentTransform
from .sweeping.adapters.programs import Command
from .sweeping.running import sweep

__all__ = [
    "GE_LIGHTSPEED",
    "SIEMENS_FLASH",
    "Augment",
    "AugmentTransform",
    "Beam",
    "Command",
    "FanBeam",
    "Grid",
    "Protocol",
    "Volume",
    "add_noise",
    "backproject",
    "data",
    "denoise",
    "estimate_acquisition",
    "fbp",
    "hu_to_mu",
    "incident_photons",
    "inference",
    "kernel_response",
    "least_squares",
    "load_model",
    "load_sinogram",
    "lower_dose",
    "metrics",
    "models",
    "mu_to_hu",
    "phantom_acquisition",
    "phantoms",
    "physics",
    "project",
    "read",
    "report",
    "rescan",
    "save_sinogram",
    "scan",
    "simulate",
    "studies",
    "sweep",
    "total_variation",
    "training",
    "twins",
    "write",
]

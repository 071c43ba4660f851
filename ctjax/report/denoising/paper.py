"""What Huber et al. report, to set beside our own figures."""

BASELINE = {"fov": "275", "kernel": "D30", "thickness": "3", "dose": "0.25"}

# Table 1, medians of 6 patients: RMSE in HU of the quarter dose and of the network's output.
RMSE_HU = {
    "baseline": (18.7, 11.0),
    "fov=100": (23.3, 21.3),
    "fov=200": (20.1, 15.9),
    "fov=350": (17.1, 11.6),
    "fov=450": (14.8, 13.6),
    "kernel=D10": (11.2, 8.20),
    "kernel=D20": (14.7, 9.82),
    "kernel=D40": (23.3, 14.1),
    "kernel=D50": (51.9, 39.1),
    "thickness=1": (32.5, 18.0),
    "thickness=2": (23.0, 13.2),
    "thickness=4": (15.2, 9.14),
    "thickness=5": (14.7, 8.00),
}

# The text's means where it gives them; otherwise the ratio of Table 1's medians.
_MEAN_NRMSE = {"baseline": 0.60, "fov=250": 0.63, "fov=300": 0.62, "kernel=D20": 0.66, "kernel=D50": 0.70}
FIGURES = {
    "nrmse": {setting: after / before for setting, (before, after) in RMSE_HU.items()} | _MEAN_NRMSE,
    "noise_reduction": {"baseline": 0.73, "fov=250": 0.67, "kernel=D20": 0.60},
}

# The settings that Figures 3 to 5 show on either side of the baseline.
SHOWN = {"fov": ("200", "350"), "kernel": ("D20", "D40"), "thickness": ("1", "5")}
HEADINGS = {
    "fov": "Figure 3: field of view",
    "kernel": "Figure 4: kernel",
    "thickness": "Figure 5: thickness",
}

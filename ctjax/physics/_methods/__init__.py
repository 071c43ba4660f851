"""The Fourier and the direct method behind `project`, `backproject` and `fbp`."""

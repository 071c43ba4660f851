"""Geometry, projectors, kernels, dose and the scan chain. Nothing here reads or writes files."""

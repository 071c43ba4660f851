"""Synthetic heads: an atlas, a patient's departures from it, and the disorders drawn into it."""

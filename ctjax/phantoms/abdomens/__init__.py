"""Synthetic upper abdomens: an atlas, a patient's departures from it, and the painters of each part."""

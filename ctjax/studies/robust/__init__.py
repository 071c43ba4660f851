"""Trains a denoiser across protocols, as the shipped one was, or fine-tunes that one."""

"""A sweep's scans, and what is known to be true of them."""

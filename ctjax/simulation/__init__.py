"""A scan under another protocol."""

"""The shipped ml_collections configs. Each module has `get_config(preset)`."""

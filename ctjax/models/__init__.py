"""The networks, as pure Linen modules."""

import lazy_loader

# Names load on first use, from the list in __init__.pyi, so that `ctjax denoise` imports only what it needs.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

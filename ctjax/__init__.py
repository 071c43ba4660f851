"""Differentiable fan-beam CT in JAX, to test networks against changes of scan protocol.

For research, not diagnosis.
"""

import lazy_loader

# Names load on first use, from the list in __init__.pyi, so that `import ctjax` is instant.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

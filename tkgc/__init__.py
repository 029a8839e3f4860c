"""Temporal knowledge graph completion.

`__init__.pyi` lists the public names. Each is imported on first use, so `import tkgc` is instant.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

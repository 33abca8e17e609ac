"""A dataset and benchmark suite for CMB delensing."""

import lazy_loader

# The public names are listed once, in `__init__.pyi`. Type checkers and the reference read that file, and here each
# name is imported on first use, so that the command line starts quickly.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

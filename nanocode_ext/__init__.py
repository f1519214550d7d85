"""Bundled extensions, on the public extension API of nanocode.

Each is a module, or a sub-package whose `__init__.py` has its `setup`. Those are imported at every start, so
they import what is slow only where it is used.
"""

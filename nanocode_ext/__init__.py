"""Bundled extensions. Each module uses only the public extension API of nanocode."""

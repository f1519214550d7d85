"""Everyday work on real projects and tools, in the sandbox. README.md has the method."""

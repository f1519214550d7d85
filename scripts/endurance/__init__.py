"""Endurance checks for sessions, compaction and undo. Run them with `python -m scripts.endurance`."""

"""Task evaluations: how many small coding tasks an agent solves, and at what cost."""

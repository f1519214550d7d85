"""Speed benchmarks, and the peer agents that nanocode is measured against."""

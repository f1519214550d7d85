"""Keep pytest out of the tasks: their own tests are meant to fail."""

collect_ignore = ["tasks", "runs"]

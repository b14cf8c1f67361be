"""Run folders and runs.csv: writing them, and reading them while they grow. See docs/results.md."""

"""A grid of runs, from a TOML file."""

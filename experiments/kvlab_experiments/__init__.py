"""Workloads, recorded runs and the command line."""

"""Timings and learning runs. docs/benchmarks.md has the method and the figures."""

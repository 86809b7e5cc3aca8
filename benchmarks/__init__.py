"""Timings and learning runs. docs/speed.md and docs/learning.md have the figures."""

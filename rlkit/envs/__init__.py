"""Environments, from a config's keys to a vector env."""

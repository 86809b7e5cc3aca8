"""Hydra config groups, installed as `rlkit.conf`."""

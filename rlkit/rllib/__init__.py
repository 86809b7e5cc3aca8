"""Turning RLlib configs into rlkit experiments."""

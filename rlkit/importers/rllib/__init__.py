"""Translates RLlib configs into rlkit experiments."""

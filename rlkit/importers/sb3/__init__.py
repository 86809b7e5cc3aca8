"""Translates the RL Zoo's Stable-Baselines3 settings into rlkit experiments."""

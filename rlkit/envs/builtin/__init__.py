"""The envs that rlkit registers."""

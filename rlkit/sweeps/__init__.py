"""Many runs from one command: what Hydra's multirun needs from rlkit."""

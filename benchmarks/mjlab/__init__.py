"""rlkit and rsl_rl on an mjlab task, in a virtual environment of their own."""

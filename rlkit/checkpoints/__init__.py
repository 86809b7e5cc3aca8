"""The checkpoint format, and when checkpoints are written and read."""

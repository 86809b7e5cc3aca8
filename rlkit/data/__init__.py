"""The tape that stores steps, and the batches, views and replay buffer made from it."""

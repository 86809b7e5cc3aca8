"""Learners, which turn a policy's batches into weight updates."""

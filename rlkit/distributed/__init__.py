"""Sampling on Ray, and training with several learners."""

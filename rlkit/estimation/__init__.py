"""Estimates of a policy's return from logs alone."""

"""Samplers, which step envs until a batch is complete."""

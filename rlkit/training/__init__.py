"""The `Trainer`, which owns a run from its plan to its last checkpoint."""

"""Vector envs: one protocol over copies, batched envs and worker processes."""

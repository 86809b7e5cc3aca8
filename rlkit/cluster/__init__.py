"""Training and sampling in more than one process that has a model."""

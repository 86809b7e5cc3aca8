"""Backends, which run an algorithm's step over minibatches or draws."""

"""Compiled CPU code. It works on NumPy arrays and knows nothing of torch."""

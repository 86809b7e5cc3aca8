"""Turning batches into weight updates."""

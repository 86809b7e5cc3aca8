"""Proximal policy optimisation: one algorithm, with interchangeable learners."""

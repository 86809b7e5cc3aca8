"""Proximal policy optimisation: one algorithm, with three interchangeable learners."""

"""From a set of runs to one page and one table."""

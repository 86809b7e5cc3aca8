"""What surrounds training: files, tracking, the terminal and signals."""

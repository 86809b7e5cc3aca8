name: first_ready

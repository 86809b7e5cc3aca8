num_workers: 0

num_workers: 2

num_workers: 2
backend: ray

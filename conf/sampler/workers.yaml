num_workers: 2
backend: processes
address: null

num_workers: 0
backend: processes
address: null

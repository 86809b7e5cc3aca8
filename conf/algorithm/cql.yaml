name: cql
train_batch_size: 256

name: a2c
train_batch_size: 128

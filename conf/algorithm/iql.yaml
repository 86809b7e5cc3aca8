name: iql
train_batch_size: 256

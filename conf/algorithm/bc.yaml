name: bc
train_batch_size: 256

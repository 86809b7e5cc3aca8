name: facmac
train_batch_size: 256

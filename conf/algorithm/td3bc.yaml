name: td3bc
train_batch_size: 256

name: tqc
train_batch_size: 256
replay_ratio: 256

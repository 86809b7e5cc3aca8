name: dqn
train_batch_size: 64
replay_ratio: 16

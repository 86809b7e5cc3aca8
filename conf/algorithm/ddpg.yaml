name: td3
train_batch_size: 256
replay_ratio: 256
num_critics: 1
policy_delay: 1
target_noise: 0

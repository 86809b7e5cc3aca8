name: td3bc
train_batch_size: 256
# Values have to travel through a whole episode within a few thousand updates.
tau: 0.05

name: pqn
train_batch_size: 512
num_sgd_iter: 4
gae_lambda: 0.65
dueling: false

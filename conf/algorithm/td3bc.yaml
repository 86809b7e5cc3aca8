name: td3bc
train_batch_size: 256
# Values have to travel through a whole episode within a few thousand updates.
tau: 0.05
# Its critic values a policy with added noise, which fails sooner. At 0.99 a failure after 100 steps
# costs too little to avoid, and the policy trades it for early reward.
gamma: 0.995

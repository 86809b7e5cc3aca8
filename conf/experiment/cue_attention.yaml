# @package _global_
# With one head, and gates that start nearly shut, some seeds never find the cue.
defaults:
  - cue
  - override /model: attention

model:
  vf_share_layers: true
  attention_dim: 32
  attention_memory_training: 16
  attention_num_heads: 4
  attention_head_dim: 8
  attention_init_gru_gate_bias: 0
algorithm:
  sgd_minibatch_size: 260
  num_sgd_iter: 6
  vf_loss_coeff: 0.1

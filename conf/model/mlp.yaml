encoder: mlp
use_lstm: false
use_attention: false
memory: null

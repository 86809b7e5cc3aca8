memory: gru
use_lstm: false
use_attention: false

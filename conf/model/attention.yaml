use_attention: true
use_lstm: false
memory: null

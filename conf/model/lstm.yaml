use_lstm: true
use_attention: false
memory: null

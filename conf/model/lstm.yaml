use_lstm: true
use_attention: false

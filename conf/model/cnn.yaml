encoder: cnn
fcnet_hiddens: [512]
fcnet_activation: relu
vf_share_layers: true

custom_model: resnet
vf_share_layers: true

defaults: [auto, _self_]

encoder: grid_cnn

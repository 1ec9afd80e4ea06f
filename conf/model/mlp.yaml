defaults: [auto, _self_]

encoder: mlp

defaults: [auto, _self_]

encoder: impala_cnn

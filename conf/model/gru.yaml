defaults: [auto, _self_]

memory: gru

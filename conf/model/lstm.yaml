defaults: [auto, _self_]

memory: lstm

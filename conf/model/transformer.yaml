defaults: [auto, _self_]

memory: transformer

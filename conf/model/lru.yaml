defaults: [auto, _self_]

memory: lru

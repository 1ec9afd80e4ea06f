# Each worker is a Ray actor that collects while the learner learns.
defaults: [_base, _ray, _async, _self_]

name: ray_async

# Each worker is a process that collects while the learner learns. On a cluster it is a Ray actor.
defaults: [_base, _ray, _async, _self_]

name: ray_async

defaults: [_base, _self_]

name: awr
_target_: awr:Awr
lr: 5e-3
temperature: 1.0  # in standard deviations of the advantage
max_weight: 20    # cap on an action's weight

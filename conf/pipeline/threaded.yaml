# Collector -> loader queue -> loader threads -> learner queue -> learner.
defaults: [direct, _self_]

name: threaded
loader_threads: 1      # threads that assemble batches and copy them to the device
loader_queue_size: 1   # batches that wait for a loader
learner_queue_size: 1  # loaded batches that wait for the learner
on_full: block         # a full queue makes its producer wait (block) or loses a batch (drop_oldest)

# The threaded pipeline, then a replay buffer of whole sequences.
defaults: [threaded, _self_]

name: replay
capacity: 32_768    # rows held; the oldest make way
warmup: 4096        # rows stored before replay begins
replay_ratio: 1.0   # replayed batches per fresh batch
prioritized: false  # draw sequences by their value error rather than uniformly
alpha: 0.6          # when prioritized: the power of the error in a priority
beta: [[0, 0.4], ["${total_steps}", 1.0]]  # when prioritized: the power of importance weights (schedule)
saved_mb: null      # MB past which the buffer is not saved for a resume; null always saves it

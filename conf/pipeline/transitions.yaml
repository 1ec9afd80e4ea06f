# The threaded pipeline, then a replay buffer of transitions. The algorithm says how many it draws, and how often.
defaults: [threaded, _self_]

name: transitions
capacity: 200_000   # rows held for each policy; the oldest make way
warmup: 1000        # rows stored before learning begins
prioritized: false  # draw transitions by their error rather than uniformly
alpha: 0.6          # when prioritized: the power of the error in a priority
beta: [[0, 0.4], ["${total_steps}", 1.0]]  # when prioritized: the power of importance weights (schedule)
saved_mb: null      # MB past which the buffer is not saved for a resume; null always saves it
hindsight: 0        # windows that get a goal from later in their episode, for each that keeps its own; 4 is usual
demonstrations: null      # a Minari dataset's folder or id, to draw from as well
demonstration_share: 0.5  # with demonstrations: their share of each update's windows

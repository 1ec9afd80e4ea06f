# The keys of both Ray modes.
stall_seconds: 300  # a worker that takes no env step for this long is replaced; null waits for ever
compress: false     # lz4 on rollouts as they cross processes

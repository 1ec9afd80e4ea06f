# The keys of both async modes.
in_flight: 2     # requests that each worker holds at once
fixed_lag: null  # run exactly this many versions behind, repeatably; null runs free

# The keys that belong to no group. Later entries in the list override earlier ones.
defaults:
  - _self_
  - env: cartpole
  - model: auto
  - collection: local_sync
  - pipeline: direct
  - learners: single
  - engine: native
  - hydra/_launcher
  - algo: impala  # last, because each algorithm chooses its usual collection and pipeline

seed: 0                  # every random stream derives from it
total_steps: 500_000     # fresh env steps to train on, over all learners
device: auto             # where learners run: cpu, cuda, or auto for a GPU unless the model is a small MLP
run_dir: null            # the run's folder; null is a fresh one under outputs/
name: null               # of the run or sweep, in its folder's name and in MLflow
trace: false             # write trace.json, a timeline of all stages for Perfetto
changes: []              # each {step, key, value}: set a key of algo from that env step on, as for one that takes no schedule

stop:
  return_mean: null      # finish once the last 100 episodes average this return
  seconds: null          # finish after this many seconds of training

eval:
  episodes: 20           # episodes in each evaluation; 0 turns evaluation off
  every_steps: null      # env steps between evaluations; null evaluates at the end only
  max_steps: 30_000      # steps after which an evaluation episode is cut short
  off_policy_episodes: 0 # recent training episodes kept for importance-sampling estimates; 0 is off
  greedy: true           # take the likeliest action; false samples
  variants: {}           # name to {kwargs: {...}}: also evaluate with these over env.kwargs
  min_return: null       # a run that finishes below this return exits with status 3

checkpoint:
  every_steps: null      # env steps between checkpoints
  every_seconds: 60      # seconds between checkpoints; one is also saved when the run ends
  keep: 3                # newest checkpoints kept, besides the best policy

report:
  every_steps: null      # env steps between reports; null is a fiftieth of total_steps
  every_seconds: 10      # seconds after which a report is made anyway
  progress: true         # show progress and a summary on standard output
  prometheus_port: null  # serve the newest report at http://127.0.0.1:PORT/metrics

tracking:
  enabled: true          # log to MLflow; metrics.jsonl is written either way
  uri: null              # null is MLFLOW_TRACKING_URI, or else mlflow.db in the launch folder
  experiment: ${oc.env:MLFLOW_EXPERIMENT_NAME,pronk}  # the MLflow experiment's name
  artifacts: null        # a folder or URI for a new experiment's files; null is where the store keeps them
  tags: {}               # free tags, name to value, for MLflow and pronk ls
  tensorboard: false     # also write TensorBoard's event files, in the run's tensorboard/

ray:
  address: null          # HOST:PORT of a cluster; null is RAY_ADDRESS, or else this machine
  wait_seconds: 60       # seconds to wait for the cluster, and for its CPUs and GPUs

policies:
  mapping: {}            # agent pattern to policy name, first match wins; {} shares one policy, "default"
  train: null            # the policies that learn; null is all
  load: {}               # policy name to RUN_DIR or RUN_DIR#POLICY, for its first weights
  algo: {}               # policy name to its own algo settings, such as {hunter: {lr: 1e-4}}
  events: []             # each {step, policy, action: freeze | unfreeze | remove, successor}
  league: []             # patterns of the agents on one side of a game, which past snapshots of the policy play
  league_size: 20        # most snapshots in the league
  league_every_steps: null  # env steps between snapshots; null is a fiftieth of total_steps

sweep:
  parallel: null         # most jobs at once; null is as many as the cores allow
  metric: null           # what ranks the runs: final (null), auc, eval_auc, steps_to_target, seconds_to_target, or a logged metric
  direction: null        # maximize or minimize; it may be null for returns, success rates, times, lags and losses
  max_seeds: null        # add seeds in rounds, until every pair is decided or there are this many
  target_return: null    # the return that the comparison times; null is the env's reward threshold
  trials: null           # draws in a search; null runs the whole grid
  prune_after: null      # share of total_steps after which a search may prune a trial; null never does
  finalists: null        # the best trials of a search that are run again on fresh seeds
  fresh_seeds: null      # seeds for each finalist; null is 5
  population: null       # members, for population-based training
  every_steps: null      # env steps between the times at which a population's worst copy its best; null is a tenth of total_steps

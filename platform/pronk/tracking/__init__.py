"""Where a run's figures go: the terminal, MLflow, Prometheus and a trace."""

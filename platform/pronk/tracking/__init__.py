"""Where a run's figures go: the terminal, MLflow, TensorBoard, Prometheus and a trace."""

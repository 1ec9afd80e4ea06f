"""What a run tells people: its metrics, the terminal, MLflow, its bottleneck, and why it is not learning."""

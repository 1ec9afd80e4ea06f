"""What a run tells people: its metrics, the terminal, MLflow, and the diagnosis of its speed."""

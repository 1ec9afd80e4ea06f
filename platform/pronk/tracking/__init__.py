"""What a run tells people: `metrics.jsonl`, the terminal, MLflow, and the diagnosis of its speed."""

"""Copy a run's folder to MLflow, and fetch one back."""

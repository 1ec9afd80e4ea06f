"""Hyperparameter search, with Optuna."""

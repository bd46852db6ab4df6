"""Logging a study's trials to MLflow."""

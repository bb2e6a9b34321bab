"""Mirrors trials' folders to MLflow."""

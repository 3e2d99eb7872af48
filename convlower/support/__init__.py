"""Plumbing that knows nothing of models: files and text."""

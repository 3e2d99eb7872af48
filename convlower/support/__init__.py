"""Plumbing that knows nothing of models: files, memory, text and tracebacks."""

"""A whole compile, from the source model to a verified result."""

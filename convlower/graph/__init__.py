"""The working graph, the forms that a tensor can take in it, and what is known of each operator."""

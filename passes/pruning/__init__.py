"""Exact pruning of channels: `channels` removes them across the graph, and `gaps` skips those that have to stay."""

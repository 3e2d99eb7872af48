"""Rewrites of operators other than convolutions and pools."""

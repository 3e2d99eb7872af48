"""Convolutions and pools as rewrites see them: described apart from their nodes and their weights."""

from convlower.layers.descriptions import Conv, Epilogue, Layer, Pool, PoolKind

__all__ = ["Conv", "Epilogue", "Layer", "Pool", "PoolKind"]

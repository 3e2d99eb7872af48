"""Where each operator puts time. A rule gives the `Time` of the node's results, or raises CannotStream.

What the rules leave along time is one of these alone: a window, a Pad, a Slice, a recurrent layer, a change of rate.
"""

from convlower.streaming.time_rules import axes, joins, moves, temporal
from convlower.streaming.time_rules.table import time_of

__all__ = ["axes", "joins", "moves", "temporal", "time_of"]

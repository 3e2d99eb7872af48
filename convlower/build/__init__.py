"""The builder, with which plans make nodes.

A *verb* is one of its methods, such as `pad`, and takes tensors of any rank. A *spelling* is one way to carry a verb
out in operators, such as a Pad, or a Concat with zeros. Each verb picks a spelling that the target allows.
"""

from convlower.build.builder import Builder
from convlower.build.constants import Constants
from convlower.build.sink import Sink
from convlower.build.site import Site
from convlower.graph.forms import Joined, Tensor, View

__all__ = ["Builder", "Constants", "Joined", "Sink", "Site", "Tensor", "View"]

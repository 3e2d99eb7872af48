"""The builder: verbs on tensors of any rank, each spelled in a way that the target allows."""

from convlower.build.builder import Builder
from convlower.build.constants import Constants
from convlower.build.sink import Sink
from convlower.build.site import Site
from convlower.graph.forms import Joined, Tensor, View

__all__ = ["Builder", "Constants", "Joined", "Sink", "Site", "Tensor", "View"]

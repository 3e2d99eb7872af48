"""Reason codes that only rewrites and the chooser know."""

from convlower.errors import Decline


class DoesNotApply(Decline):
    """A pass is for another kind of node than this. That tells the user nothing, so it is never the reason shown."""


class RoundedSteps(Decline):
    def __init__(self) -> None:
        super().__init__("in integers the steps of its rewrite would each be rounded, and no approximation is made")

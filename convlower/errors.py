"""The errors that the library raises. Each carries the exit status that the command gives for it."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

if TYPE_CHECKING:
    from convlower.report import Report
    from convlower.verification import Verification


class ConvlowerError(Exception):
    """The base of every error. `report` holds what was learnt before a compile stopped."""

    exit_status: ClassVar[int]
    report: Report | None = None


class NotLegalError(ConvlowerError):
    """The model could not be made legal for the target."""

    exit_status = 1


class BudgetError(NotLegalError):
    """The lowered model would have more nodes, cycles or weight bytes than the caller allows."""


class InputError(ConvlowerError):
    """An option or a file cannot be used."""

    exit_status = 2


class ModelError(InputError):
    """The model cannot be read, or is not valid ONNX."""


class ProfileError(InputError):
    """The target profile cannot be read."""


class WeightFileError(InputError):
    """A packed weight file is damaged, or is not one."""


class VerificationError(ConvlowerError):
    """The lowered model differs from its source, or one of the two could not be run."""

    exit_status = 3
    verification: Verification | None = None


class Decline(Exception):
    """Raised by a rewrite that cannot be made. The message is the reason that the user reads.

    Its class is the reason code: what the compiler does next depends on that, and never on the words.
    """


class TooManyNodes(Decline):
    """A rewrite would pass the node budget."""


class NeedsOperator(Decline):
    """A rewrite needs an operator that the target lacks."""

    def __init__(self, op: str) -> None:
        super().__init__(f"its rewrite needs {op}, which the target lacks")
        self.op = op


class NeedsSizes(Decline):
    """A rewrite, or a limit of the target, needs a size that is symbolic."""

    def __init__(self, message: str = "some of its sizes are not known") -> None:
        super().__init__(message)

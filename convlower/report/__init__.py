"""What a compile did: as data, and for people."""

from convlower.report.model import (
    REPORT_VERSION,
    Alternative,
    CoarseJoin,
    Cut,
    Figures,
    IoChange,
    LayerReport,
    LossyPruning,
    PartReport,
    Report,
)

__all__ = [
    "REPORT_VERSION",
    "Alternative",
    "CoarseJoin",
    "Cut",
    "Figures",
    "IoChange",
    "LayerReport",
    "LossyPruning",
    "PartReport",
    "Report",
]

"""What a compile did: as data, and for people."""

from convlower.report.model import REPORT_VERSION, Alternative, Figures, IoChange, LayerReport, LossyPruning, Report

__all__ = ["REPORT_VERSION", "Alternative", "Figures", "IoChange", "LayerReport", "LossyPruning", "Report"]

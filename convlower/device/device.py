"""The target as rewrites see it: its constraints, and the questions that decide which plans are worth offering."""

from __future__ import annotations

from dataclasses import dataclass
from math import prod
from typing import Literal

from convlower.device.array import at_one_position, compute_cycles, positions
from convlower.device.placement import OffNpu, Placer
from convlower.device.quantities import matches, unmet
from convlower.errors import Decline, NeedsOperator, NeedsSizes
from convlower.graph.ir import DType, Node, Shape
from convlower.graph.ops import qualified_name
from convlower.layers import Conv, Layer, windows
from convlower.onnx_io.opsets import obstacle
from convlower.profile import Target
from convlower.profile.timing import Tile
from convlower.units import LimitViolation, Topic, Unit

Conv3dForm = Literal["auto", "slices", "channels", "batch"]
_BUSY_ENOUGH = 0.8  # Above this utilisation, moving data to fill the lanes does not pay.
_LONGEST_LOOKAHEAD = 3  # Each layer more prices the forms of all those before it again.


@dataclass(frozen=True)
class Settings:
    source_opset: int
    opset: int
    optimize: bool = True
    conv3d: Conv3dForm = "auto"
    has_data: bool = False  # Whether there are inputs to calibrate on.
    cautious: bool = True  # Whether an optional rewrite must gain more than the cost model's error.


class Device(Placer):
    def __init__(self, target: Target, settings: Settings) -> None:
        super().__init__(target)
        self.settings, self.array = settings, target.array
        self._meeting_conditions: dict[Layer, bool] = {}
        # Whether an operator that is allowed may still be on the host, or be refused for what it is asked to do.
        sometimes = (op for op, limits in target.ops.items() if limits and not self.always_runs(op))
        has_patterns = bool(target.avoid or target.slow)
        self.is_conditional = has_patterns or target.other_ops in ("host", "unknown") or any(sometimes)

    def off_npu(self, node: Node) -> OffNpu | None:
        """To rewrites, a slow node is as good as on the host, and so is one of their own that they are to avoid."""
        if self.settings.optimize and any(matches(node, pattern) for pattern in self.target.slow):
            return OffNpu(f"the NPU is slow on such a {node.op}", known=False)
        if node.source is None and node.rule and any(matches(node, pattern) for pattern in self.target.avoid):
            return OffNpu(f"the vendor's tools mishandle such a {node.op}", known=False)
        return super().off_npu(node)

    def takes(self, layer: Layer) -> bool:
        """Whether the layer is legal, and runs on the NPU."""
        if layer.op == "AveragePool" and self.settings.opset < 19 and any(axis.dilation > 1 for axis in layer.axes):
            return False  # The attribute came with opset 19.
        return (
            any(unit.takes(layer) for unit in self.units(layer))
            and self.fits(layer.in_shape)
            and self.fits(layer.out_shape)
            and self._meets_conditions(layer)
        )

    def objecting(self, layer: Layer, topics: Topic) -> list[Unit]:
        """The alternatives that the layer fails on these topics."""
        return [unit for unit in self.units(layer) if not unit.takes(layer, topics)]

    def idles(self, conv: Conv) -> bool:
        """Whether the layer leaves enough of the array idle to be worth regrouping."""
        if self.array is None or not self.settings.optimize:
            return False
        if conv.dynamic:  # The share of idle lanes is the same at any size.
            conv = at_one_position(conv)
        work = conv.out_channels * conv.group_in * prod(conv.kernel) * positions(conv)
        slots = compute_cycles(conv, self.array) * self.array.input_lanes * self.array.output_lanes
        return work < _BUSY_ENOUGH * slots

    @property
    def fast_kernel(self) -> int | None:
        """The most taps on an axis, if it is worth cutting a legal window that has more."""
        timing = self.target.timing
        return timing.largest_kernel if timing and self.settings.optimize else None

    @property
    def tile(self) -> Tile:
        """The block in which maps are stored."""
        return self.target.timing.tile if self.target.timing else Tile()

    def lookahead(self, shape: Shape) -> int:
        """Over how many layers another form of such a tensor may earn what it costs to enter and to leave."""
        if self.target.timing is None or len(shape) < 3:
            return 0
        is_clip, is_thin = len(shape) > 4, 2 * shape[1] <= self.tile.channels
        is_sequence = prod(shape[2:-1]) == 1 and self.tile.rows > 1
        if is_clip and not self.fits(shape):
            return 1  # It has to be in some other form, so there is nothing to earn back.
        return _LONGEST_LOOKAHEAD if is_clip or is_thin or is_sequence else 0

    def overshoots(self, conv: Conv) -> bool:
        """Whether the vendor's compiler would run the layer at a smaller stride, and drop the surplus."""
        most = self.target.timing.largest_stride if self.target.timing and self.settings.optimize else None
        return most is not None and any(axis.stride > most for axis in conv.axes)

    def gains_by_stacking(self, conv: Conv) -> bool:
        """Whether copies of a dense layer's input, joined on channels, would fill idle lanes."""
        thin = self.array is not None and conv.groups == 1 and conv.group_in < self.array.input_lanes
        return thin and conv.group_in % self.target.cost.stacked_channels == 0 and self.idles(conv)

    def objection(self, node: Node) -> Decline | None:
        """Why the node's operator may not be used as it is. Windows and tensor shapes are asked apart."""
        if self.op_limits(op := qualified_name(node)) is None:
            return NeedsOperator(op)
        for broken in self.op_violations(node):
            if broken.symbolic:
                return NeedsSizes()
            return Decline(f"{broken.limit} allows {broken.allowed}, and {broken.observed} is needed")
        reason = obstacle(node, self.settings.source_opset, self.settings.opset)
        return Decline(reason) if reason else None

    def holds(self, shape: Shape) -> bool:
        """Whether a tensor of this shape can be a value as it is, in at most the four axes that rewrites work with."""
        return len(shape) <= 4 and self.fits(shape)

    def computes_in_half(self, dtype: DType | None) -> bool:
        """Whether floats of this type are float16 on the device, and overflow past 65,504."""
        return dtype == "float16" or (dtype == "float32" and self.target.float_type == "float16")

    def runs(self, op: str) -> bool:
        """Whether the operator is allowed, and runs on the NPU: at least where it meets the profile's conditions."""
        limits = self.op_limits(op)
        return limits is not None and not limits.host and not limits.unknown

    def always_runs(self, op: str) -> bool:
        limits = self.op_limits(op)
        return self.runs(op) and limits is not None and not limits.npu_if and not limits.legal_if

    def unmet_conditions(self, layer: Layer) -> list[LimitViolation]:
        """Of those that `ops` puts on the layer's operator, beside the window rules."""
        limits, node = self.target.ops.get(layer.op), windows.example_node(layer)
        return [*unmet(node, limits.legal_if), *unmet(node, limits.npu_if)] if limits else []

    def _meets_conditions(self, layer: Layer) -> bool:
        if not self.target.ops.get(layer.op):
            return True
        if (known := self._meeting_conditions.get(layer)) is None:
            known = self.runs(layer.op) and not self.unmet_conditions(layer)
            self._meeting_conditions[layer.without_weights()] = known
        return known

"""What a target allows. `check`, the planner and the final audit all ask here."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from convlower.device.cost import peak_memory
from convlower.device.quantities import unmet
from convlower.graph.ir import UNKNOWN, Graph, Node, Shape, Value
from convlower.graph.ops import qualified_name
from convlower.layers import Conv, Layer, windows
from convlower.layers.quantization import quant_params
from convlower.profile import OpLimits, Target
from convlower.profile.limit import ANY
from convlower.units import LimitViolation, Unit, admits

_SECTIONS = (
    "conv", "depthwise", "conv_transpose", "conv1d", "conv3d", "pool", "average_pool", "conv_transpose1d", "pool1d",
    "conv_transpose3d", "pool3d",
)  # fmt: skip
_AXES = ("batch", "channels", "height", "width")
_DEFAULT_MODES = {"Pad": "constant", "Resize": "nearest", "DepthToSpace": "DCR"}
_ALWAYS_ALLOWED = (*windows.LOWERABLE, "Constant")  # Windows have sections of their own.
_MULTIPLYING = ("MatMul", "Gemm")
_NO_LIMITS = OpLimits()
_OTHER_OPS = {True: _NO_LIMITS, False: None, "host": OpLimits(host=True), "unknown": OpLimits(unknown=True)}


@dataclass(frozen=True)
class Violation:
    """One broken limit. `node` is a node's name, or that of a graph input or the model."""

    node: str
    op: str
    limit: str
    allowed: str
    observed: str
    mendable: bool | None = None  # Whether `compile` removes it; None where that was not tried.
    reason: str = ""  # Why it does not.

    @classmethod
    def at(cls, node: str, op: str, broken: LimitViolation) -> Violation:
        return cls(node, op, broken.limit, broken.allowed, broken.observed)

    def __str__(self) -> str:
        text = f"{self.node} ({self.op}): {self.limit} allows {self.allowed}, found {self.observed}"
        return f"{text}; {self.reason}" if self.reason else text


class Constraints:
    def __init__(self, target: Target) -> None:
        self.target = target
        sections = {name: rules for name in _SECTIONS if (rules := getattr(target, name)) is not None}
        self._units = {name: [Unit(name, rule, target.memory) for rule in rules] for name, rules in sections.items()}
        self._axis_limits = [
            (i, key, lim) for i, key in enumerate(_AXES) if (lim := getattr(target.tensor, key)) != ANY
        ]
        self._shapes: dict[Shape, bool] = {}

    def op_limits(self, op: str) -> OpLimits | None:
        """None if the operator is not allowed."""
        if op in self.target.ops:
            return self.target.ops[op] or None
        if op in _ALWAYS_ALLOWED:
            return _NO_LIMITS
        return None if "::" in op else _OTHER_OPS[self.target.other_ops]

    def fits(self, shape: Shape) -> bool:
        """Whether a computed tensor may have this shape."""
        if (known := self._shapes.get(shape)) is None:
            known = self._shapes[shape] = not any(self._shape_violations(shape, constant=False))
        return known

    def units(self, layer: Layer) -> list[Unit]:
        """The alternatives of which the layer must meet one."""
        if self.op_limits(layer.op) is None:
            return []
        units = self._units.get(self._section(layer), [])
        return (
            units + self._units["depthwise"]
            if isinstance(layer, Conv) and layer.depthwise and layer.ordinary
            else units
        )

    def layer_violations(self, layer: Layer) -> list[LimitViolation]:
        """What the nearest alternative objects to."""
        unsupported = [LimitViolation(self._section(layer), "none", f"a {len(layer.axes)}-D {layer.op}")]
        return min((unit.violations(layer) for unit in reversed(self.units(layer))), key=len, default=unsupported)

    def op_violations(self, node: Node) -> Iterator[LimitViolation]:
        """The limits of `ops`."""
        op = qualified_name(node)
        limits, key = self.op_limits(op), f"ops.{op}"
        if limits is None:
            yield LimitViolation(key if op in self.target.ops or op != node.op else "other_ops", "none", op)
        elif limits is not _NO_LIMITS:
            of_attributes = attribute_violations(node, limits) if limits.otherwise == "illegal" else ()
            broken = (*of_attributes, *unmet(node, limits.legal_if))
            yield from (each._replace(limit=f"{key}.{each.limit}") for each in broken)

    def shape_violations(self, value: Value) -> Iterator[LimitViolation]:
        """The limits of `tensor` on a shape, whatever breaking them leads to."""
        if value.name and value.shape is not None and not self.fits(value.shape):
            for each in self._shape_violations(value.shape, value.constant):
                yield each._replace(observed=f"{each.observed} in {value.name} {_shown(value.shape)}")

    def tensor_violations(self, value: Value) -> Iterator[LimitViolation]:
        """Those limits on a tensor whose breach is illegal."""
        if self.target.tensor.otherwise == "illegal":
            yield from self.shape_violations(value)
        if not self.target.tensor.unknown_sizes and value.name and (value.shape is None or UNKNOWN in value.shape):
            yield LimitViolation("tensor.unknown_sizes", "none", f"some in {value.name}", symbolic=True)

    def window_violations(self, layer: Layer) -> list[LimitViolation]:
        """Those limits on a window whose breach is illegal."""
        limits = self.op_limits(layer.op)
        on_host = limits is not None and (limits.host or self.target.other_windows == "host")
        return [] if on_host else self.layer_violations(layer)

    def node_violations(self, node: Node) -> list[LimitViolation]:
        """The limits that a node breaks by its operator, its window, its type, and the tensors that it makes."""
        made = [*(value for body in self.bodies_on_npu(node) for value in body.inputs), *node.outputs]
        of_tensors = (each for value in made for each in self.tensor_violations(value))
        return [*self.op_violations(node), *self._of_window(node), *self._of_type(node), *of_tensors]

    def bodies_on_npu(self, node: Node) -> list[Graph]:
        """The host runs the whole body of an If, Loop or Scan that it runs, and no limit of the NPU holds there."""
        limits = self.op_limits(qualified_name(node)) if (bodies := node.bodies) else None
        return [] if limits is not None and limits.host else bodies

    def violations(self, graph: Graph, opset: int) -> list[Violation]:
        """Every broken limit."""
        of_model = list(self._memory_violations(graph))
        if opset not in self.target.opset:
            of_model.insert(0, LimitViolation.of("opset", self.target.opset, opset))
        found = [Violation.at(graph.name, "model", each) for each in of_model]
        for value in graph.inputs:
            found += [Violation.at(value.name, "input", each) for each in self._input_violations(value)]
        return found + list(self._graph_violations(graph, seen=set()))

    def _graph_violations(self, graph: Graph, seen: set[Value]) -> Iterator[Violation]:
        """A constant is blamed on the first node that reads it."""
        for node in graph.nodes:
            broken = self.node_violations(node)
            for value in node.operands:
                if value.data is not None and value.producer is None and value not in seen:
                    seen.add(value)
                    broken += self.tensor_violations(value)
            yield from (Violation.at(node.name, node.op, each) for each in broken)
            for body in self.bodies_on_npu(node):
                yield from self._graph_violations(body, seen)

    def _input_violations(self, value: Value) -> Iterator[LimitViolation]:
        if not self.target.tensor.symbolic_inputs and (value.shape is None or UNKNOWN in value.shape):
            yield LimitViolation("tensor.symbolic_inputs", "none", _shown(value.shape or (UNKNOWN,)), symbolic=True)
        else:
            yield from self.tensor_violations(value)

    def _memory_violations(self, graph: Graph) -> Iterator[LimitViolation]:
        memory = self.target.memory
        if not (memory.total_weight_bytes or memory.total_activation_bytes or memory.total_bytes):
            return
        running = (node for node in graph.walk() if node.outputs[0].data is None)
        constants = {value for node in running for value in node.operands if value.data is not None}
        weights = sum(value.size for value in constants) * memory.element_bytes
        activations = max(peak_memory(graph, self.target).values(), default=0)
        totals = {"weight_bytes": weights, "activation_bytes": activations, "bytes": weights + activations}
        for name, total in totals.items():
            if (most := getattr(memory, f"total_{name}")) and total > most:
                yield LimitViolation(f"memory.total_{name}", f"at most {most:,}", f"{total:,}")

    def _of_window(self, node: Node) -> Iterator[LimitViolation]:
        if not windows.is_window(node) or self.op_limits(node.op) is None:
            return
        if (layer := windows.describe(node)) is None:
            yield LimitViolation("conv", "a kernel of known size", "weights of unknown shape")
            return
        if node.op != "LpPool":
            yield from self.window_violations(layer)
        if windows.auto_pad(node) != "NOTSET":
            yield LimitViolation("auto_pad", "explicit pads", windows.auto_pad(node))

    def _of_type(self, node: Node) -> Iterator[LimitViolation]:
        allowed = self.target.dtypes
        if allowed is None or not (windows.weight_of(node) or qualified_name(node) in _MULTIPLYING):
            return
        x = node.operands[0]
        quant = quant_params(x.producer) if x.producer and x.producer.op == "DequantizeLinear" else x.quant
        if (dtype := quant.dtype if quant else x.dtype) is not None and dtype.name not in allowed:
            yield LimitViolation("dtypes", ", ".join(allowed), dtype.name)

    def _section(self, layer: Layer) -> str:
        rank = len(layer.axes)
        if layer.op == "Conv":
            return "conv" if rank == 2 else f"conv{rank}d"
        name = "conv_transpose" if layer.transposed else "pool"
        if self._units.get(f"{name}{rank}d"):
            return f"{name}{rank}d"
        if layer.op == "AveragePool" and "average_pool" in self._units:
            name = "average_pool"
        return name if rank == 2 else f"{name} ({rank}-D)"

    def _shape_violations(self, shape: Shape, constant: bool) -> Iterator[LimitViolation]:
        if len(shape) not in self.target.tensor.rank:
            yield LimitViolation("tensor.rank", str(self.target.tensor.rank), str(len(shape)))
        if len(shape) == 4 and not constant:
            for axis, key, limit in self._axis_limits:
                if not admits(limit, shape[axis]):
                    yield LimitViolation.of(f"tensor.{key}", limit, shape[axis])


def attribute_violations(node: Node, limits: OpLimits) -> Iterator[LimitViolation]:
    """Each is named by its key within the operator's limits."""
    if node.op == "Slice" and limits.step != ANY:
        operand = node.input(4)
        steps = node.attrs.get("steps", (1,)) if operand is None else operand.data
        if steps is None:
            yield LimitViolation.of("step", limits.step, "computed")
        elif not all(int(step) in limits.step for step in steps):
            yield LimitViolation.of("step", limits.step, list(map(int, steps)))
    if node.op == "Pad" and len(pads := node.attrs.get("pads", ())) == 8:
        padded = [axis for axis in range(4) if pads[axis] or pads[axis + 4]]
        if not all(axis in limits.axis for axis in padded):
            yield LimitViolation.of("axis", limits.axis, padded)
    if node.op == "Concat":
        if len(node.inputs) not in limits.inputs:
            yield LimitViolation.of("inputs", limits.inputs, len(node.inputs))
        if len(node.outputs[0].shape or ()) == 4 and node.attrs["axis"] % 4 not in limits.axis:
            yield LimitViolation.of("axis", limits.axis, node.attrs["axis"] % 4)
    mode = node.attrs.get("mode", _DEFAULT_MODES.get(node.op))
    if limits.modes is not None and mode not in limits.modes:
        yield LimitViolation.of("modes", ", ".join(limits.modes), mode)


def _shown(shape: Shape) -> str:
    return f"[{', '.join('?' if size == UNKNOWN else str(size) for size in shape)}]"

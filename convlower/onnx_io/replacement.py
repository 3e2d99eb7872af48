"""Writing the ONNX nodes that are to stand for one node of a file."""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any, TypeVar, cast

import numpy as np
from onnx import AttributeProto, NodeProto, helper, numpy_helper

from convlower.errors import Decline, ModelError
from convlower.graph.ir import DType, Names, Value
from convlower.onnx_io.opsets import FIRST_ONE_AXIS_SOFTMAX
from convlower.onnx_io.schemas import operand_names
from convlower.onnx_io.validation import invalid_node

T = TypeVar("T")


def name_of(node: NodeProto) -> str:
    """What reports call the node."""
    return node.name or f"{node.op_type}_{next(iter(node.output), '')}"


@dataclass
class Context:
    """What the replacements in one model share."""

    opset: int
    names: Names
    made: dict[Hashable, str] = field(default_factory=dict)


class Replacement:
    """One node, with what is known of its operands, and the nodes written for it so far. Tensors go by name.

    Asking for a type or a rank that is not known raises Decline, which leaves the node as it is.
    """

    def __init__(
        self, node: NodeProto, operands: Sequence[Value | None], defined: Container[str], context: Context
    ) -> None:
        self.node, self.operands, self.opset = node, operands, context.opset
        self._defined, self._context = defined, context
        self.nodes: list[NodeProto] = []

    def input(self, position: int) -> str:
        if not (name := self.optional_input(position)):
            raise self.invalid(f"its input {position} is missing")
        return name

    def optional_input(self, position: int) -> str:
        return str(self.node.input[position]) if position < len(self.node.input) else ""

    def operand(self, position: int) -> Value:
        self.input(position)
        return cast(Value, self.operands[position])

    def dtype(self, *positions: int) -> DType:
        """The type that these operands share."""
        for position in positions:
            if (dtype := self.operand(position).dtype) is not None:
                return dtype
        raise Decline("the type of its input is not known")

    def rank(self, position: int) -> int:
        if (shape := self.operand(position).shape) is None:
            raise Decline("the rank of its input is not known")
        return len(shape)

    def attribute(self, name: str, default: T) -> T:
        """It must be of the default's type."""
        found = next((each for each in self.node.attribute if each.name == name), None)
        if found is None:
            return default
        value = found.s.decode(errors="replace") if found.type == found.STRING else helper.get_attribute_value(found)
        lists_numbers = found.type in (found.INTS, found.FLOATS)
        if type(value) is not type(default) or (isinstance(value, list) and not lists_numbers):
            raise self.invalid(f"its attribute {name!r} is of the wrong type")
        return value

    def attributes_except(self, *names: str) -> list[AttributeProto]:
        return [each for each in self.node.attribute if each.name not in names]

    def invalid(self, fault: str) -> ModelError:
        return invalid_node(name_of(self.node), self.node.op_type, fault)

    def emit(self, op: str, *inputs: str, **attrs: Any) -> str:
        """A node with one result. Those of `attrs` that this opset takes as inputs become constants."""
        moved = [self.constant(attrs.pop(name), np.int64) for name in operand_names(op, self.opset) & attrs.keys()]
        name = self.new_name(f"{name_of(self.node)}/{op}")
        result = self.new_name(f"{name}_out")
        self.nodes.append(helper.make_node(op, [*inputs, *moved], [result], name, **attrs))
        return result

    def emit_once(self, op: str, *inputs: str, **attrs: Any) -> str:
        """As `emit`, but the result of an equal node that this graph has already, if there is one."""
        key, made = (op, *inputs, *attrs.items()), self._context.made
        if not (made.get(key) in self._defined or any(made.get(key) == node.output[0] for node in self.nodes)):
            made[key] = self.emit(op, *inputs, **attrs)
        return made[key]

    def emit_main(self, op: str, inputs: Sequence[str], attributes: Sequence[AttributeProto] = (), **attrs: Any) -> str:
        """The node that does the work. It carries on the original's name, so that reports can follow it."""
        result = self.emit(op, *inputs, **attrs)
        main = self.nodes[-1]
        main.attribute.extend(attributes)
        main.name = name_of(self.node)
        main.metadata_props.extend(self.node.metadata_props)
        if self.node.doc_string:
            main.doc_string = self.node.doc_string
        return result

    def constant(self, value: Any, dtype: Any) -> str:
        try:
            with np.errstate(over="ignore"):  # An open bound of Clip is the largest float32, whatever the type.
                tensor = numpy_helper.from_array(np.asarray(value, dtype))
        except (OverflowError, ValueError, NotImplementedError) as error:
            raise self.invalid(f"{value} is no value of its input's type, {dtype}") from error
        return self.emit("Constant", value=tensor)

    def cast(self, x: str, dtype: Any) -> str:
        return self.emit("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def new_name(self, wish: str) -> str:
        return self._context.names.claim(wish)

    def finish(self, *results: str) -> list[NodeProto]:
        """The nodes, with these results under the names of the original's outputs."""
        renamed = {ours: theirs for ours, theirs in zip_longest(results, self.node.output, fillvalue="") if theirs}
        if "" in renamed:
            raise Decline("it has outputs that only onnxruntime gives")
        for node in self.nodes:
            for names in (node.input, node.output):
                names[:] = [renamed.get(name, name) for name in names]
        return self.nodes


# Gives the nodes that stand for one, or None to leave it.
Rule = Callable[[Replacement], list[NodeProto] | None]


def softmax_of_opset(new: Replacement, op: str, x: str, axis: int, opset: int) -> str:
    """What Softmax, LogSoftmax or Hardmax of `opset` gives of `x`, which has the shape of the first operand."""
    flattens, shape = opset < FIRST_ONE_AXIS_SOFTMAX, new.operand(0).shape
    if flattens == (new.opset < FIRST_ONE_AXIS_SOFTMAX) or axis == -1 or (shape and axis == len(shape) - 1):
        return new.emit_main(op, [x], axis=axis)
    if flattens:
        rows = new.emit_main(op, [new.emit("Flatten", x, axis=axis)], axis=1)
        return new.emit("Reshape", rows, new.emit("Shape", x))
    swap = list(range(new.rank(0)))
    if not -len(swap) <= axis < len(swap):
        raise new.invalid(f"an input of shape {shape} has no axis {axis}")
    swap[axis], swap[-1] = swap[-1], swap[axis]
    return new.emit("Transpose", new.emit_main(op, [new.emit("Transpose", x, perm=swap)], axis=-1), perm=swap)

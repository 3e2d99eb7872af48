"""Sequences whose tensors are known. Exporters make them of Python lists, as in `tensor_split` and `unbind`."""

from __future__ import annotations

from onnx import NodeProto

from convlower.errors import Decline
from convlower.onnx_io.control_flow.draft import Draft
from convlower.onnx_io.control_flow.stacking import joined, length_along, require_few, split, stacked, unstacked

READERS = ("ConcatFromSequence", "SequenceAt", "SequenceLength")
MAKERS = ("Identity", "SequenceConstruct", "SequenceEmpty", "SequenceErase", "SequenceInsert", "SplitToSequence")


def tensors_made(node: NodeProto, draft: Draft) -> list[str]:
    """Those of the sequence that one of the MAKERS gives."""
    if node.op_type in ("SequenceConstruct", "SequenceEmpty"):
        return list(node.input)
    if node.op_type == "SplitToSequence":
        return _parts(node, draft)
    tensors = list(_tensors(node, draft))
    if node.op_type == "SequenceInsert":
        at = _position(node.input[2], draft, len(tensors), past_end=True) if any(node.input[2:]) else len(tensors)
        tensors.insert(at, node.input[1])
    elif node.op_type == "SequenceErase" and tensors:
        del tensors[_position(node.input[1], draft, len(tensors)) if any(node.input[1:]) else -1]
    return tensors


def tensor_read(node: NodeProto, draft: Draft) -> str:
    """What one of the READERS gives."""
    tensors = _tensors(node, draft)
    if node.op_type == "SequenceLength":
        return draft.constant(node, len(tensors), "int64")
    if node.op_type == "SequenceAt":
        return tensors[_position(node.input[1], draft, len(tensors))]
    require_few(len(tensors))
    attrs = {each.name: each.i for each in node.attribute}
    return (stacked if attrs.get("new_axis") else joined)(draft, node, tensors, attrs["axis"])


def _tensors(node: NodeProto, draft: Draft) -> list[str]:
    if (tensors := draft.shared.sequences.get(draft.value(node.input[0]))) is None:
        raise Decline("its sequence is only known at run time")
    return tensors


def _position(name: str, draft: Draft, length: int, past_end: bool = False) -> int:
    data = draft.value(name).data
    if data is None or data.size != 1 or data.dtype.kind != "i" or not -length <= data.item() < length + past_end:
        raise Decline("its position is not known to lie in the sequence")
    return int(data.item())


def _parts(node: NodeProto, draft: Draft) -> list[str]:
    attrs = {"axis": 0, "keepdims": 1} | {each.name: each.i for each in node.attribute}
    x, axis, has_sizes = node.input[0], attrs["axis"], any(node.input[1:])
    if not has_sizes and not attrs["keepdims"]:
        return unstacked(draft, node, x, axis)
    length, given = length_along(draft.value(x), axis), draft.value(node.input[1]).data if has_sizes else None
    # Beside sizes the standard ignores `keepdims`, and onnxruntime does not always.
    if has_sizes and (given is None or not given.size or given.min() < 1 or not attrs["keepdims"]):
        raise Decline("the sizes of its parts are not known")
    if given is not None and given.ndim:
        require_few(given.size)
        return split(draft, node, x, axis, given.tolist())
    starts = range(0, length, 1 if given is None else int(given))
    require_few(len(starts))
    return split(draft, node, x, axis, [min(starts.step, length - start) for start in starts])

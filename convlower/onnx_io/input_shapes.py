"""The shapes that a model's inputs are read with: the declared ones, the caller's sizes, and a batch of 1."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from onnx import GraphProto, ValueInfoProto

from convlower.errors import InputError
from convlower.graph.ir import UNKNOWN, Shape, conforms
from convlower.layers.windows import LOWERABLE
from convlower.onnx_io.inference import read_type

# What converters write for a size that they have no name for.
_PLACEHOLDER = re.compile(r"[\W_]*(-\d+|none|null|nan|n/a|unk|unknown|undefined|any|dyn|dynamic)?[\W_]*", re.IGNORECASE)


def resolve_shapes(
    graph: GraphProto,
    inputs: Sequence[ValueInfoProto],
    defaults: Mapping[str, Shape],
    given: Mapping[str, Sequence[int]],
    pin_batch: bool,
) -> dict[str, Shape | None]:
    """The shape of each input. `defaults` has the shapes of default values, which must go on fitting their inputs."""
    declared = {info.name: read_type(info.type)[1] for info in inputs}
    labels = {info.name: [dim.dim_param for dim in info.type.tensor_type.shape.dim] for info in inputs}
    for name, shape in given.items():
        if name not in declared:
            raise InputError(f"--input-shape: the model has no input {name!r}; its inputs are {list(declared)}")
        _check_given(name, shape, declared[name], labels[name], defaults.get(name))
    # Some converters write 0 for a size that is not fixed, and no convolutional network is made for empty inputs.
    if any(0 in (shape or ()) for shape in declared.values()) and any(n.op_type in LOWERABLE for n in graph.node):
        declared = {name: _zeros_opened(shape) for name, shape in declared.items()}
    symbols = _symbols(labels.values())
    batch_axes = {name: _batch_axis(each) for name, each in labels.items() if pin_batch and len(each) > 1}
    batch_symbols = symbols & {labels[name][axis] for name, axis in batch_axes.items()}
    batch_axes |= {name: 0 for name, each in labels.items() if len(each) == 1 and each[0] in batch_symbols}
    given_sizes = _agreed_sizes(given, labels, symbols)
    default_batches = _agreed_sizes(defaults, labels, batch_symbols)

    def resolved(name: str, axis: int, size: int) -> int:
        if size != UNKNOWN:
            return size
        label = labels[name][axis]
        pinned = default_batches.get(label, 1) if axis == batch_axes.get(name) else UNKNOWN
        size = given_sizes.get(label, pinned)
        return size if name not in defaults or defaults[name][axis] == size else UNKNOWN

    shapes: dict[str, Shape | None] = {}
    for name, sizes in declared.items():
        if name in given:
            shapes[name] = tuple(given[name])
        elif name in defaults and (sizes is None or not conforms(defaults[name], sizes)):
            shapes[name] = defaults[name]
        else:
            shapes[name] = sizes and tuple(resolved(name, axis, size) for axis, size in enumerate(sizes))
    return shapes


def _zeros_opened(shape: Shape | None) -> Shape | None:
    return None if shape is None else tuple(size or UNKNOWN for size in shape)


def _check_given(
    name: str, shape: Sequence[int], declared: Shape | None, labels: Sequence[str], default: Shape | None
) -> None:
    if tuple(shape) == declared and UNKNOWN not in shape:
        return
    if not conforms(shape, _zeros_opened(declared)):
        sizes = [label or "?" if size == UNKNOWN else size for label, size in zip(labels, declared or (), strict=True)]
        raise InputError(f"--input-shape: {list(shape)} does not match {name!r}, which is {sizes}")
    if min(shape, default=1) < 1:
        raise InputError(f"--input-shape: the sizes of {name!r} must be positive, not {list(shape)}")
    if default is not None and tuple(shape) != default:
        raise InputError(f"--input-shape: the default value of {name!r} has shape {list(default)}, not {list(shape)}")


def _symbols(labels: Iterable[Sequence[str]]) -> set[str]:
    """The labels that stand for one size wherever they appear.

    One that an input has on its first axis and on another, as in [N, 3, N, N], only marks sizes as open.
    """
    named, overloaded = set[str](), set[str]()
    for each in labels:
        named.update(label for label in each if not _PLACEHOLDER.fullmatch(label))
        overloaded.update(label for label in each[:1] if label in each[1:])
    return named - overloaded


def _batch_axis(labels: Sequence[str]) -> int:
    """The first, unless another is called the batch, as in a recurrent layer's [time, batch, features]."""
    return next((axis for axis, label in enumerate(labels) if label.lower() in ("batch", "batch_size")), 0)


def _agreed_sizes(
    shapes: Mapping[str, Sequence[int]], labels: Mapping[str, Sequence[str]], symbols: set[str]
) -> dict[str, int]:
    """The size that the shapes give each symbol, where they give it only one."""
    sizes: defaultdict[str, set[int]] = defaultdict(set)
    for name, shape in shapes.items():
        for label, size in zip(labels[name], shape, strict=False):
            sizes[label].add(size)
    return {label: min(found) for label, found in sizes.items() if label in symbols and len(found) == 1}

"""What one window rule of a profile says of a layer: each limit, side by side with the value observed."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from enum import IntFlag, auto
from functools import reduce
from math import prod
from operator import attrgetter, or_
from typing import NamedTuple

from convlower.geometry import ceil_div
from convlower.layers import Conv, Layer, Pool
from convlower.profile import Limit, WindowRule
from convlower.profile.limit import ANY
from convlower.profile.performance import Memory


class Topic(IntFlag):
    """What a limit is about, and so which rewrites can mend it."""

    KERNEL = auto()
    STRIDE = auto()
    BORDER = auto()
    GROUPS = auto()
    CHANNELS = auto()
    SIZE = auto()
    WINDOW = KERNEL | STRIDE
    ALL = WINDOW | BORDER | GROUPS | CHANNELS | SIZE


class LimitViolation(NamedTuple):
    limit: str
    allowed: str
    observed: str


Observe = Callable[[Layer], Sequence[int]]


def _each(attribute: str, which: slice = slice(None)) -> Observe:
    get = attrgetter(attribute)
    return lambda layer: list(map(get, layer.axes[which]))


_D, _H, _W = slice(-3, -2), slice(-2, -1), slice(-1, None)
_QUANTITIES: dict[str, tuple[Topic, Observe]] = {
    "kernel": (Topic.KERNEL, _each("kernel")),
    "kernel_d": (Topic.KERNEL, _each("kernel", _D)),
    "kernel_h": (Topic.KERNEL, _each("kernel", _H)),
    "kernel_w": (Topic.KERNEL, _each("kernel", _W)),
    "span_h": (Topic.KERNEL, _each("span", _H)),
    "span_w": (Topic.KERNEL, _each("span", _W)),
    "dilation": (Topic.KERNEL, _each("dilation")),
    "dilation_h": (Topic.KERNEL, _each("dilation", _H)),
    "dilation_w": (Topic.KERNEL, _each("dilation", _W)),
    "stride": (Topic.STRIDE, _each("stride")),
    "stride_h": (Topic.STRIDE, _each("stride", _H)),
    "stride_w": (Topic.STRIDE, _each("stride", _W)),
    "pad": (Topic.BORDER, lambda layer: [a.pad_begin for a in layer.axes] + [a.pad_end for a in layer.axes]),
    "pad_begin": (Topic.BORDER, _each("pad_begin")),
    "pad_end": (Topic.BORDER, _each("pad_end")),
    "groups": (Topic.GROUPS, lambda layer: [layer.groups if isinstance(layer, Conv) else 1]),
    "in_channels": (Topic.CHANNELS, lambda layer: [layer.in_channels]),
    "out_channels": (Topic.CHANNELS, lambda layer: [layer.out_channels]),
    "group_in_channels": (Topic.CHANNELS, lambda layer: [layer.group_in]),
    "input_h": (Topic.SIZE, _each("size", _H)),
    "input_w": (Topic.SIZE, _each("size", _W)),
    "output_h": (Topic.SIZE, _each("out", _H)),
    "output_w": (Topic.SIZE, _each("out", _W)),
}
_REQUIREMENTS: dict[str, tuple[Topic, str, Callable[[Layer], bool]]] = {
    "square_kernel": (Topic.KERNEL, "kernel", lambda layer: len(set(layer.kernel)) == 1),
    "equal_strides": (Topic.STRIDE, "stride", lambda layer: len({a.stride for a in layer.axes}) == 1),
    "equal_dilations": (Topic.KERNEL, "dilation", lambda layer: len({a.dilation for a in layer.axes}) == 1),
    "dilation_multiple_of_stride": (
        Topic.WINDOW,
        "dilation",
        lambda layer: all(a.dilation == 1 or a.dilation % a.stride == 0 for a in layer.axes),
    ),
    "symmetric_pads": (Topic.BORDER, "pad", lambda layer: all(a.pad_begin == a.pad_end for a in layer.axes)),
    "size_keeping_pads": (
        Topic.BORDER,
        "pad",
        lambda layer: all(a.pad_begin == a.pad_end == (a.span - 1) // 2 for a in layer.axes),
    ),
    "pad_within_kernel": (Topic.BORDER, "pad", lambda layer: all(max(a.pads) < a.span for a in layer.axes)),
    "no_ceil_mode": (Topic.BORDER, "", lambda layer: not (isinstance(layer, Pool) and layer.ceil)),
}


def round_units(layer: Layer) -> tuple[int, int]:
    """The positions that a round holds: for a round of one output column, and for one of one output row."""
    rows, columns = layer.axes[-2:]
    return rows.size * columns.span, columns.size * rows.span


class Unit:
    """One alternative of one section of the profile."""

    def __init__(self, section: str, rule: WindowRule, memory: Memory) -> None:
        self.section, self.rule, self._memory = section, rule, memory
        self._limits = [(key, limit, *_QUANTITIES[key]) for key, limit in rule if key in _QUANTITIES and limit != ANY]
        self._along: dict[tuple[str, int], Limit] = {
            (name, axis): getattr(rule, name) & getattr(rule, f"{name}_{side}")
            for name in ("kernel", "stride", "dilation")
            for axis, side in enumerate("hw")
        }
        self._objections: dict[Layer, int] = {}

    def limit(self, quantity: str, axis: int) -> Limit:
        """The allowed kernel, stride or dilation along axis 0 or 1 of a 2-D window."""
        return self._along[quantity, axis]

    def takes(self, layer: Layer, topics: Topic = Topic.ALL) -> bool:
        if (objections := self._objections.get(layer)) is None:
            objections = self._objections[layer.blank()] = reduce(
                or_, (int(each[0]) for each in self._breaks(layer)), 0
            )
        return not objections & int(topics)

    def misses(self, layer: Layer) -> list[LimitViolation]:
        return [
            LimitViolation(key if "." in key else f"{self.section}.{key}", str(allowed), str(observed))
            for _, key, allowed, observed in self._breaks(layer)
        ]

    def _breaks(self, layer: Layer) -> Iterator[tuple[Topic, str, object, object]]:
        """The topic, key, allowed values and observed value of each limit that the layer breaks."""
        for key, limit, topic, observe in self._limits:
            values = observe(layer)
            if all(map(limit.__contains__, values)) or (topic is Topic.SIZE and layer.dynamic):
                continue
            # A map that is too small is mended by more border, and one that is too large by strips.
            small = topic is Topic.SIZE and limit.at_least(values[0]) is not None
            yield Topic.BORDER if small else topic, key, limit, values if len(values) > 1 else values[0]
        for name in self.rule.require:
            topic, shown, holds = _REQUIREMENTS[name]
            if not holds(layer):
                yield topic, "require", name, f"{shown} {_QUANTITIES[shown][1](layer)}" if shown else "ceil_mode"
        for product in self.rule.products:
            terms = [_QUANTITIES[term] for term in product.of]
            topic = next(each for each in (Topic.SIZE, Topic.CHANNELS, Topic.KERNEL) if each in dict(terms))
            steps = [product.channel_step if own is Topic.CHANNELS else 1 for own, _ in terms]
            value = prod(ceil_div(prod(observe(layer)), step) for (_, observe), step in zip(terms, steps, strict=True))
            if value > product.max and not (topic is Topic.SIZE and layer.dynamic):
                yield topic, "products", f"{' x '.join(product.of)} at most {product.max}", value
        if layer.op == "Conv":
            yield from self._memory_breaks(layer)
        elif isinstance(layer, Pool) and any(max(axis.pads) >= axis.kernel for axis in layer.axes):
            yield Topic.BORDER, "pad", "less than the kernel, as runtimes do", _QUANTITIES["pad"][1](layer)

    def _memory_breaks(self, layer: Layer) -> Iterator[tuple[Topic, str, object, object]]:
        memory, kernel = self._memory, layer.kernel
        if memory.weight_bytes and (need := prod(kernel) * layer.group_in * memory.element_bytes) > memory.weight_bytes:
            yield Topic.CHANNELS, "memory.weight_bytes", f"at most {memory.weight_bytes}", f"{need} for one filter"
        if memory.input_bytes and len(kernel) > 1 and not layer.dynamic:
            need = min(round_units(layer)) * prod(kernel[:-2]) * layer.in_channels * memory.element_bytes
            if need > memory.input_bytes:
                yield Topic.SIZE, "memory.input_bytes", f"at most {memory.input_bytes}", f"{need} for one round"

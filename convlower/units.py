"""What one window rule of a profile says of a layer: each limit, side by side with the value observed."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from enum import Flag, auto
from math import prod
from typing import NamedTuple

from convlower.geometry import ceil_div
from convlower.layers import Conv, Layer, Pool
from convlower.profile import Limit, WindowRule
from convlower.profile.limit import ANY
from convlower.profile.schema import Memory


class Topic(Flag):
    """What a limit is about, and so which rewrites can mend it."""

    KERNEL = auto()
    STRIDE = auto()
    BORDER = auto()
    GROUPS = auto()
    CHANNELS = auto()
    SIZE = auto()
    WINDOW = KERNEL | STRIDE
    ALL = WINDOW | BORDER | GROUPS | CHANNELS | SIZE


class Miss(NamedTuple):
    limit: str
    allowed: str
    observed: str


Observe = Callable[[Layer], Sequence[int]]


def _each(attribute: str, which: slice = slice(None)) -> Observe:
    return lambda layer: [getattr(axis, attribute) for axis in layer.axes[which]]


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
    "pad": (Topic.BORDER, lambda layer: [*_each("pad_begin")(layer), *_each("pad_end")(layer)]),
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
    "no_ceil_mode": (Topic.BORDER, "pad", lambda layer: not (isinstance(layer, Pool) and layer.ceil)),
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

    def limit(self, quantity: str, axis: int) -> Limit:
        """The allowed kernel, stride or dilation along axis 0 or 1 of a 2-D window."""
        limit: Limit = getattr(self.rule, quantity) & getattr(self.rule, f"{quantity}_{'hw'[axis]}")
        return limit

    def takes(self, layer: Layer, topics: Topic = Topic.ALL) -> bool:
        return next(self.misses(layer, topics), None) is None

    def misses(self, layer: Layer, topics: Topic = Topic.ALL) -> Iterator[Miss]:
        for key, limit, topic, observe in self._limits:
            if topic is Topic.SIZE:
                yield from self._size_misses(layer, topics, key, limit, observe(layer))
            elif topic in topics and not all(value in limit for value in observe(layer)):
                yield Miss(f"{self.section}.{key}", str(limit), _listed(observe(layer)))
        for name in self.rule.require:
            topic, shown, holds = _REQUIREMENTS[name]
            if topic & topics and not holds(layer):
                observed = "ceil_mode" if name == "no_ceil_mode" else f"{shown} {_listed(_QUANTITIES[shown][1](layer))}"
                yield Miss(f"{self.section}.require", name, observed)
        yield from self._product_misses(layer, topics)
        if layer.op == "Conv":
            yield from self._memory_misses(layer, topics)

    def _size_misses(self, layer: Layer, topics: Topic, key: str, limit: Limit, sizes: Sequence[int]) -> Iterator[Miss]:
        for size in () if layer.open_sized else sizes:
            # A map that is too small is mended by more border, and one that is too large by strips.
            topic = Topic.SIZE if limit.at_least(size) is None else Topic.BORDER
            if size not in limit and topic in topics:
                yield Miss(f"{self.section}.{key}", str(limit), str(size))

    def _product_misses(self, layer: Layer, topics: Topic) -> Iterator[Miss]:
        for product in self.rule.products:
            terms = [_QUANTITIES[term] for term in product.of]
            about = {topic for topic, _ in terms}
            topic = next(each for each in (Topic.SIZE, Topic.CHANNELS, Topic.KERNEL) if each in about)
            if topic in topics and not (topic is Topic.SIZE and layer.open_sized):
                steps = [product.channel_step if each is Topic.CHANNELS else 1 for each, _ in terms]
                value = prod(ceil_div(prod(term[1](layer)), step) for term, step in zip(terms, steps, strict=True))
                if value > product.max:
                    yield Miss(
                        f"{self.section}.products", f"{' x '.join(product.of)} at most {product.max}", str(value)
                    )

    def _memory_misses(self, layer: Layer, topics: Topic) -> Iterator[Miss]:
        memory = self._memory
        if memory.weight_bytes is not None and Topic.CHANNELS in topics:
            need = prod(layer.kernel) * layer.group_in * memory.element_bytes
            if need > memory.weight_bytes:
                yield Miss("memory.weight_bytes", f"at most {memory.weight_bytes}", f"{need} for one filter")
        if memory.input_bytes is not None and Topic.SIZE in topics and len(layer.axes) > 1 and not layer.open_sized:
            need = min(round_units(layer)) * prod(layer.kernel[:-2]) * layer.in_channels * memory.element_bytes
            if need > memory.input_bytes:
                yield Miss("memory.input_bytes", f"at most {memory.input_bytes}", f"{need} for one round")


def _listed(values: Sequence[int]) -> str:
    return str(values[0]) if len(values) == 1 else str(list(values))

"""What one window rule of a profile says of a layer: each limit, side by side with the value observed."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from enum import IntFlag, auto
from functools import reduce
from math import prod
from operator import attrgetter, or_
from typing import NamedTuple

from convlower.geometry import UNKNOWN, ceil_div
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
    symbolic: bool = False  # The size is not known, so the limit cannot be shown to hold.

    @classmethod
    def of(cls, limit: str, allowed: object, observed: object) -> LimitViolation:
        symbolic = observed == UNKNOWN
        return cls(limit, str(allowed), "a symbolic size" if symbolic else str(observed), symbolic)


def admits(limit: Limit, size: int) -> bool:
    """A symbolic size may turn out to be any, so only a limit that rules out none admits it."""
    if size == UNKNOWN:
        return limit.values is None and limit.max is None and 1 in limit
    return size in limit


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
    return (
        UNKNOWN if rows.dynamic else rows.size * columns.span,
        UNKNOWN if columns.dynamic else columns.size * rows.span,
    )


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
        """Whether the layer meets every limit on these topics."""
        objections = self._objections.get(layer)
        if objections is None:
            objections = reduce(or_, (int(topic) for topic, _ in self._broken(layer)), 0)
            self._objections[layer.without_weights()] = objections
        return not objections & int(topics)

    def violations(self, layer: Layer) -> list[LimitViolation]:
        return [violation for _, violation in self._broken(layer)]

    def _broken(self, layer: Layer) -> Iterator[tuple[Topic, LimitViolation]]:
        yield from self._broken_limits(layer)
        yield from self._broken_requirements(layer)
        yield from self._broken_products(layer)
        if layer.op == "Conv":
            yield from self._broken_buffers(layer)

    def _broken_limits(self, layer: Layer) -> Iterator[tuple[Topic, LimitViolation]]:
        for key, limit, topic, observe in self._limits:
            values = observe(layer)
            counts = topic in (Topic.SIZE, Topic.CHANNELS)  # Elsewhere -1 is a crop of one, and not a symbolic size.
            if all(admits(limit, value) if counts else value in limit for value in values):
                continue
            # A map that is too small is mended by more border, and one that is too large by strips.
            too_small = topic is Topic.SIZE and values[0] != UNKNOWN and limit.at_least(values[0]) is not None
            observed = values if len(values) > 1 else values[0]
            yield Topic.BORDER if too_small else topic, LimitViolation.of(f"{self.section}.{key}", limit, observed)

    def _broken_requirements(self, layer: Layer) -> Iterator[tuple[Topic, LimitViolation]]:
        for name in self.rule.require:
            topic, quantity, holds = _REQUIREMENTS[name]
            if not holds(layer):
                observed = f"{quantity} {_QUANTITIES[quantity][1](layer)}" if quantity else "ceil_mode"
                yield topic, LimitViolation.of(f"{self.section}.require", name, observed)
        if isinstance(layer, Pool) and any(max(axis.pads) >= axis.kernel for axis in layer.axes):
            pads = _QUANTITIES["pad"][1](layer)
            yield Topic.BORDER, LimitViolation.of(f"{self.section}.pad", "less than the kernel, as runtimes do", pads)

    def _broken_products(self, layer: Layer) -> Iterator[tuple[Topic, LimitViolation]]:
        for product in self.rule.products:
            factors, topics = [], set()
            for topic, observe in (_QUANTITIES[term] for term in product.of):
                size, step = prod(observe(layer)), product.channel_step if topic is Topic.CHANNELS else 1
                factors.append(UNKNOWN if size == UNKNOWN else ceil_div(size, step))
                topics.add(topic)
            value = UNKNOWN if UNKNOWN in factors else prod(factors)
            if value == UNKNOWN or value > product.max:
                topic = next(each for each in (Topic.SIZE, Topic.CHANNELS, Topic.KERNEL) if each in topics)
                allowed = f"{' x '.join(product.of)} at most {product.max}"
                yield topic, LimitViolation.of(f"{self.section}.products", allowed, value)

    def _broken_buffers(self, layer: Layer) -> Iterator[tuple[Topic, LimitViolation]]:
        memory, kernel = self._memory, layer.kernel
        filter_bytes = prod(kernel) * layer.group_in * memory.element_bytes
        if memory.weight_bytes and filter_bytes > memory.weight_bytes:
            allowed = f"at most {memory.weight_bytes}"
            yield Topic.CHANNELS, LimitViolation.of("memory.weight_bytes", allowed, f"{filter_bytes} for one filter")
        if not memory.input_bytes or len(kernel) < 2:
            return
        rounds, position_bytes = round_units(layer), prod(kernel[:-2]) * layer.in_channels * memory.element_bytes
        known = [positions * position_bytes for positions in rounds if positions != UNKNOWN]
        if not known or min(known) > memory.input_bytes:
            observed = UNKNOWN if UNKNOWN in rounds else f"{min(known)} for one round"
            yield Topic.SIZE, LimitViolation.of("memory.input_bytes", f"at most {memory.input_bytes}", observed)

"""Choosing what the models are run on. Each run costs time, so one is added only where it can show something new."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from math import prod

import numpy as np
import onnx
from onnx import numpy_helper

from convlower.errors import InputError, VerificationError
from convlower.graph.ir import UNKNOWN, Array, Graph, Value, conforms
from convlower.graph.ops import Trait, has
from convlower.layers import windows
from convlower.onnx_io.inference import read_type
from convlower.onnx_io.runtime import RunError, Session
from convlower.onnx_io.stored import StoredModel, nested_graphs
from convlower.verification.feeds import (
    Feed,
    Inputs,
    load_feeds,
    noise_feeds,
    shape_at,
    sizes_to_try,
    spread_over_ranges,
)
from convlower.verification.reference import Reference
from convlower.verification.stepper import holds_nan

MAX_SAMPLES = 4
_ROOMY_AREA = 1024
_ZEROED_SHARE = 1 / 128  # Few, since each may spread an infinity over a whole window.
_NEARBY = 0.25  # How far a default is moved, as a share of itself.
# The operand at whose zeros each of these is infinite or undefined.
_SINGULAR = {
    "Div": 1, "Log": 0, "LpNormalization": 0, "MeanVarianceNormalization": 0, "Mod": 1, "Pow": 0, "Reciprocal": 0,
    "ReduceLogSum": 0,
}  # fmt: skip


@dataclass(frozen=True)
class Sample:
    feed: Feed
    # The source may give NaN on it, or not run at all, and that is no fault. The first sample never is.
    adventurous: bool = False


def samples_for(
    reference: Reference, lowered: StoredModel, wanted: Sequence[Value], inputs: Inputs | None
) -> list[Sample]:
    if inputs is None:
        return noise_samples(reference, lowered, wanted)
    return own_samples(load_feeds(inputs, wanted)[:MAX_SAMPLES], wanted)


def for_guarded_branches(samples: Sequence[Sample]) -> list[Sample]:
    """A branch may need what the first sample lacks, such as positive numbers."""
    feed = samples[0].feed
    positive = {name: np.asarray(np.abs(x) + 0.1, x.dtype) for name, x in feed.items() if x.dtype.kind == "f"}
    return [Sample(feed | positive), *samples[1:]]


def own_samples(feeds: Sequence[Feed], wanted: Sequence[Value]) -> list[Sample]:
    """The user's data; and the first of it again, with other values for the defaults that it leaves alone."""
    changes = _changes({}, [value for value in wanted if value.name not in feeds[0]])
    return [*map(Sample, feeds), *(Sample(feeds[0] | change, adventurous=True) for change in changes)]


def noise_samples(reference: Reference, lowered: StoredModel, wanted: Sequence[Value]) -> list[Sample]:
    """Noise; and as far as the model calls for them, the same with exact zeros, other flags and other defaults."""
    noise = _usable_noise(reference, wanted)
    floats = {name: array for name, array in noise.items() if array.dtype.kind == "f" and array.size}
    holed = noise | {name: _with_zeros(array) for name, array in floats.items() if array.size > 1}
    blank = noise | {name: np.zeros_like(array) for name, array in floats.items()}
    changes = _changes(noise, wanted)
    if floats and (_may_be_singular(reference.source) or _may_be_singular(lowered)):
        # Zeros may leave little that is finite, so everything else is compared without them.
        first, others = noise, [*(noise | change for change in changes), holed, blank]
    elif all(_has_room_for_zeros(array) for array in floats.values()):
        first, others = holed, [holed | change for change in changes]
    else:
        first, others = noise, [holed | change for change in changes or [{}]]
    return [Sample(first), *(Sample(feed, adventurous=True) for feed in others)]


def _usable_noise(reference: Reference, wanted: Sequence[Value]) -> Feed:
    """Noise on which the source gives numbers, if there is any."""
    required = [value for value in wanted if value.default is None]
    sizes = sizes_to_try(required)
    if any(UNKNOWN in (value.shape or ()) for value in required):
        return _noise_of_guessed_shapes(reference, required, sizes)
    graph = reference.sized({value.name: value.shape or () for value in required}).graph
    feeds = (spread_over_ranges(noise, graph) for noise in noise_feeds(required))
    first = next(feeds)
    if not any(has(node, Trait.NAN_PRONE) for node in graph.walk()):
        return first
    with suppress(VerificationError):  # The comparison will meet it again, and report it.
        return next((feed for feed in chain([first], feeds) if not holds_nan(reference.results(feed))), first)
    return first


def _noise_of_guessed_shapes(reference: Reference, inputs: Sequence[Value], sizes: Sequence[int]) -> Feed:
    """The shapes are ours, so what is wrong at one of them is no news for the user."""
    guesses = [[replace(value, shape=shape_at(value, size)) for value in inputs] for size in sizes]
    any_valid, with_nan = False, None
    others = (each(reference.source, inputs, sizes[0]) for each in (_shaped_like_constants, _empty_as_declared))
    for guess, graph in _valid(reference, chain(guesses, *others)):
        any_valid = True
        for feed in (spread_over_ranges(noise, graph) for noise in noise_feeds(guess)):
            with suppress(VerificationError):
                if not holds_nan(reference.results(feed)):
                    return feed
                with_nan = with_nan or feed
        if with_nan:
            return with_nan
    try:
        Session(reference.source, reference.outputs)
    except RunError as error:
        raise VerificationError(f"onnxruntime could not run the source: {error}") from error
    name = next(value.name for value in inputs if UNKNOWN in (value.shape or ()))
    raise (VerificationError if any_valid else InputError)(
        f"input {name!r} has symbolic sizes, and verification found none at which the source runs; "
        "pass --inputs or --input-shape"
    )


def _shaped_like_constants(source: StoredModel, inputs: Sequence[Value], size: int) -> Iterator[list[Value]]:
    """A constant may fix the sizes of what it is broadcast against, as a table of positions does."""
    stored = dict.fromkeys(tuple(tensor.dims) for tensor in source.skeleton.graph.initializer)
    for constant in (shape for shape in stored if len(shape) > 1 and min(shape) > 0):
        rank, shapes = len(constant), {value.name: shape_at(value, size) for value in inputs}
        tails = {value.name: (value.shape or ())[-rank:] for value in inputs}
        if fixed := [name for name, tail in tails.items() if UNKNOWN in tail and conforms(constant, tail)]:
            shapes |= {name: (*shapes[name][:-rank], *constant) for name in fixed}
            yield [replace(value, shape=shapes[value.name]) for value in inputs]


def _empty_as_declared(source: StoredModel, inputs: Sequence[Value], size: int) -> Iterator[list[Value]]:
    """A declared 0 is taken at its word only when nothing else runs, since an empty input tests little."""
    declared = {info.name: read_type(info.type)[1] or () for info in source.skeleton.graph.input}
    empty = {name: tuple(size if n == UNKNOWN else n for n in shape) for name, shape in declared.items() if 0 in shape}
    if empty:
        yield [replace(value, shape=empty.get(value.name, shape_at(value, size))) for value in inputs]


def _valid(reference: Reference, guesses: Iterable[list[Value]]) -> Iterator[tuple[list[Value], Graph]]:
    """Those at which the source is a valid model. Any at which some stride is never taken comes last."""
    short = []
    for guess in guesses:
        try:
            graph = reference.sized({value.name: value.shape or () for value in guess}).graph
        except (InputError, VerificationError):
            continue
        layers = filter(None, map(windows.describe, graph.walk()))
        if any(axis.stride > 1 and 0 < axis.size <= axis.stride for layer in layers for axis in layer.axes):
            short.append((guess, graph))
        else:
            yield guess, graph
    yield from short


def _has_room_for_zeros(noise: Array) -> bool:
    """Each weight meets many places of a large map, so a few zeros hide none. Noise is positive only if it must be."""
    return noise.ndim > 2 and prod(noise.shape[2:]) >= _ROOMY_AREA and noise.min() < 0


def _with_zeros(noise: Array) -> Array:
    """Zeros at a few places; and in a small patch of the last two axes, through all the others."""
    holed, rng = noise.copy(), np.random.default_rng(0)
    holed.flat[rng.integers(holed.size, size=max(round(holed.size * _ZEROED_SHARE), 1))] = 0
    if holed.ndim > 2 and prod(holed.shape[-2:]) > 1:
        rows, columns = (slice(size // 2, size // 2 + max(size // 16, 1)) for size in holed.shape[-2:])
        holed[..., rows, columns] = 0
    return holed


def _changes(noise: Feed, inputs: Sequence[Value]) -> list[Feed]:
    """Other values for flags and defaults. Those of integers go apart, since the source may not run on them."""
    safe = {name: np.asarray(~array) for name, array in noise.items() if array.dtype == bool and array.size == 1}
    rng, integers = np.random.default_rng(0), {}
    for value in inputs:
        if (default := value.default) is None:
            continue
        if default.dtype.kind == "f":
            shift = _NEARBY * rng.uniform(0.5, 1, default.shape)
            safe[value.name] = np.where(default == 0, shift, default * (1 - shift)).astype(default.dtype)
        elif default.dtype.kind == "b":
            safe[value.name] = np.asarray(~default)
        elif default.dtype.kind in "iu":
            integers[value.name] = np.where(default > 0, default - 1, default + 1).astype(default.dtype)
    return [change for change in (safe, integers) if change]


def _may_be_singular(model: StoredModel) -> bool:
    """Whether zeros in the inputs might become infinity or NaN. This only decides how many samples there are."""
    graphs = list(nested_graphs(model.skeleton.graph))
    nodes = [node for graph in graphs for node in graph.node]
    if not (suspects := [node for node in nodes if node.op_type in _SINGULAR and not node.domain]):
        return False
    makers = {name: node for node in nodes for name in node.output}
    constants = {tensor.name: tensor for graph in graphs for tensor in graph.initializer}
    constants |= {node.output[0]: each.t for node in nodes if node.op_type == "Constant" for each in node.attribute}

    def positive(name: str) -> bool:
        tensor = constants.get(name)
        if tensor is None or tensor.data_location or not tensor.data_type:
            return False
        return bool((numpy_helper.to_array(tensor) > 0).all())

    def is_safe(node: onnx.NodeProto) -> bool:
        operand = node.input[_SINGULAR[node.op_type]]
        if operand in constants or (node.op_type == "Pow" and positive(node.input[1])):
            return True
        # A norm divides by `sqrt(variance + epsilon)`.
        root = makers.get(operand)
        total = makers.get(root.input[0]) if root is not None and root.op_type == "Sqrt" else None
        return total is not None and total.op_type == "Add" and any(map(positive, total.input))

    return not all(map(is_safe, suspects))

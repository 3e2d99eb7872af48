"""Running a step in onnxruntime, as a host would."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from math import gcd

import numpy as np

from convlower.errors import InputError, ModelError
from convlower.geometry import ceil_div
from convlower.graph.forms import resized
from convlower.graph.ir import Array, DType, Shape, is_static
from convlower.onnx_io.inference import read_type
from convlower.onnx_io.io_layout import io_layouts
from convlower.onnx_io.reading import true_inputs
from convlower.onnx_io.stored import ModelLike, StoredModel, load_model
from convlower.partition.chain import Chain, load_chain
from convlower.partition.manifest import VERSION, Manifest, Part
from convlower.streaming.record import STREAM_KEY, StreamInput, StreamOutput, StreamRecord, read_record

StepLike = ModelLike | StoredModel | Chain
Arrays = dict[str, Array]


def load_model_or_chain(step: StepLike) -> StoredModel | Chain:
    """A folder is a chain."""
    if isinstance(step, str | os.PathLike) and os.path.isdir(step):
        return load_chain(step)
    return step if isinstance(step, Chain) else load_model(step)


def record_of(step: StoredModel | Chain) -> StreamRecord | None:
    if isinstance(step, Chain):
        return None if step.manifest.stream is None else read_record(json.dumps(step.manifest.stream))
    return read_record(step.metadata[STREAM_KEY]) if STREAM_KEY in step.metadata else None


def as_chain(step: StoredModel | Chain) -> Chain:
    if isinstance(step, Chain):
        return step
    graph = step.skeleton.graph
    inputs, outputs = [info.name for info in graph.input], [info.name for info in graph.output]
    manifest = Manifest(VERSION, inputs, outputs, io_layouts(step), [Part("the step", "npu", inputs, outputs)])
    optional = [tensor.name for tensor in graph.initializer if tensor.name in inputs]
    stream = json.loads(step.metadata.get(STREAM_KEY, "null"))
    return Chain(replace(manifest, optional_inputs=optional, stream=stream), [step])


class Runner:
    """Takes a sequence in pieces of any length, and gives the source's results as they become known.

    Arrays are in the source's shapes, but for their length. What all the calls give, joined along each output's axis,
    is what the source gives for the whole sequence. With a `head`, a call that gives new results also gives the head's
    outputs for the last clip of them, once there is a whole clip.
    """

    def __init__(
        self,
        step: StepLike,
        head: ModelLike | StoredModel | None = None,
        *,
        on_step: Callable[[Arrays], None] | None = None,
    ) -> None:
        """`on_step` is shown what each step is fed, its state included."""
        loaded = load_model_or_chain(step)
        if (record := record_of(loaded)) is None:
            raise InputError(f"the model has no {STREAM_KEY} record; compile its source with --stream")
        self.record, self._chain, self._on_step = record, as_chain(loaded), on_step
        self._types = _declared_types(self._chain, record)
        self._head = None if head is None else _Head(load_model(head), record)
        self.reset()

    def reset(self) -> None:
        """Be ready for another sequence."""
        record = self.record
        self._held = {name: self._filled(name, record.zero_points.get(name, 0)) for name, _ in record.state}
        self._waiting = {name: self._empty(name, each.axis) for name, each in record.inputs.items()}
        self._latest = {name: self._filled(name, 0) for name in record.inputs}
        self._made = {name: self._empty(name, each.axis) for name, each in record.outputs.items()}
        self._pushed, self._given = dict.fromkeys(record.inputs, 0), dict.fromkeys(record.outputs, 0)
        self._steps = 0
        if self._head:
            self._head.reset()

    def push(self, inputs: Mapping[str, Array]) -> Arrays:
        """More positions of the inputs that stream. Any other input keeps the value that it was last given."""
        record, taken = self.record, {name: self._checked(name, array) for name, array in inputs.items()}
        if lacking := [name for name in record.clip if name not in {*record.inputs, *self._held, *taken}]:
            raise InputError(f"the first push needs a value for {lacking[0]!r}")
        for name, array in taken.items():
            if (stream := record.inputs.get(name)) is None:
                self._held[name] = array
            else:
                self._waiting[name] = np.concatenate([self._waiting[name], array], stream.axis)
                self._pushed[name] += array.shape[stream.axis]
        return self._advance(min(self._pushed[name] // each.chunk for name, each in record.inputs.items()))

    def finish(self) -> Arrays:
        """The sequence has ended: give the results that are left, and reset."""
        outputs = self.record.outputs.items()
        needed = max(ceil_div(self._length(name) + each.delay, each.chunk) for name, each in outputs)
        results = self._advance(needed if any(self._pushed.values()) else 0)
        self.reset()
        return results

    def _advance(self, steps: int) -> Arrays:
        outputs, made = self.record.outputs, {name: [array] for name, array in self._made.items()}
        while self._steps < steps:
            results = self._step()
            for name, each in outputs.items():
                warming_up = max(each.delay - self._steps * each.chunk, 0)
                made[name].append(np.split(results[name], [warming_up], each.axis)[1])
            self._steps += 1
        known = {}
        for name, each in outputs.items():
            # A position is held back while the sequence may yet end too early for it.
            count = self._length(name) - self._given[name]
            known[name], self._made[name] = np.split(np.concatenate(made[name], each.axis), [count], each.axis)
            self._given[name] += known[name].shape[each.axis]
        if self._head is None or not any(array.size for array in known.values()):
            return known
        return known | self._head.push(known, self._held)

    def _step(self) -> Arrays:
        feed = dict(self._held)
        for name, each in self.record.inputs.items():
            chunk, self._waiting[name] = np.split(self._waiting[name], [each.chunk], each.axis)
            if count := chunk.shape[each.axis]:
                self._latest[name] = chunk
            # Any finite numbers will do past the end. Zeros would hide a missing mask from verification.
            feed[name] = self._latest[name].take(range(each.chunk), each.axis, mode="clip")
            if flags := self.record.ended.get(name):
                feed[flags] = self._filled(flags, 0)
                feed[flags].flat[count:] = 1
        if self._on_step:
            self._on_step(feed)
        results = self._chain.run(feed)
        self._held |= {before: results[after] for before, after in self.record.state}
        return results

    def _length(self, output: str) -> int:
        length = self.record.lengths[output]
        return length.at(self._pushed[length.input]) if self._pushed[length.input] else 0

    def _filled(self, name: str, value: int) -> Array:
        dtype, shape = self._types[name]
        return np.full(shape, value, dtype)

    def _empty(self, name: str, axis: int) -> Array:
        dtype, shape = self._types[name]
        return np.empty(resized(shape, axis, 0), dtype)

    def _checked(self, name: str, array: Array) -> Array:
        if name not in (known := [*self.record.clip, *self._chain.manifest.optional_inputs]):
            raise InputError(f"the stream's inputs are {known}, and {name!r} is not among them")
        array, (dtype, shape) = np.asarray(array), self._types[name]
        wanted: list[int | str] = list(shape)
        if stream := self.record.inputs.get(name):
            wanted[stream.axis] = "any"
        fits = array.ndim == len(wanted) and all(
            want in ("any", size) for want, size in zip(wanted, array.shape, strict=True)
        )
        if not fits or array.dtype != dtype:
            raise InputError(f"{name!r} must be {dtype} {wanted}, not {array.dtype} {list(array.shape)}")
        return array


class _Head:
    """Its streams may differ in delay and in rate, but their clips must start at the same moment."""

    def __init__(self, model: StoredModel, record: StreamRecord) -> None:
        self._chain = as_chain(model)
        self._shapes = {info.name: read_type(info.type)[1] or () for info in true_inputs(model)}
        self._shapes |= {
            name: each.source_shape for name, each in self._chain.manifest.io.items() if name in self._shapes
        }
        if foreign := self._shapes.keys() - {*record.outputs, *(record.clip.keys() - record.inputs.keys())}:
            raise InputError(f"the head takes {min(foreign)!r}, which the step does not give")
        self._streams = {name: each for name, each in record.outputs.items() if name in self._shapes}
        if not self._streams:
            raise InputError("the head takes none of the step's outputs")
        moments = gcd(*(each.chunk for each in self._streams.values()))  # In a step, at which a clip may start.
        self._hops = {name: each.chunk // moments for name, each in self._streams.items()}
        self.reset()

    def reset(self) -> None:
        self._recent: Arrays = {}  # From the start of the last whole clip on.

    def push(self, known: Arrays, fixed: Arrays) -> Arrays:
        """Its outputs for the last clip that every stream has completed, if there is one."""
        recent, hops, clips = self._recent, self._hops, {}
        for name, each in self._streams.items():
            recent[name] = np.concatenate([recent[name], known[name]] if name in recent else [known[name]], each.axis)
        lengths = {name: self._shapes[name][each.axis] for name, each in self._streams.items()}
        spare = min((recent[name].shape[x.axis] - lengths[name]) // hops[name] for name, x in self._streams.items())
        if spare < 0:
            return {}
        for name, each in self._streams.items():
            recent[name] = np.split(recent[name], [spare * hops[name]], each.axis)[1]
            clips[name] = np.split(recent[name], [lengths[name]], each.axis)[0]
        return self._chain.run({name: x for name, x in (fixed | clips).items() if name in self._chain.manifest.inputs})


def _declared_types(chain: Chain, record: StreamRecord) -> dict[str, tuple[DType | None, Shape]]:
    """Of the step's inputs and outputs, in the source's shapes."""
    manifest, types = chain.manifest, dict[str, tuple[DType | None, Shape]]()
    for info in (
        info for model in chain.models for info in (*model.skeleton.graph.input, *model.skeleton.graph.output)
    ):
        dtype, shape = read_type(info.type)
        if shape is not None and is_static(shape):
            types[info.name] = dtype, manifest.io[info.name].source_shape if info.name in manifest.io else shape
    inputs = [*record.clip, *record.ended.values(), *(before for before, _ in record.state)]
    outputs = [*record.outputs, *(after for _, after in record.state)]
    for names, declared in ((inputs, manifest.inputs), (outputs, manifest.outputs)):
        if lacking := [name for name in names if name not in declared or name not in types]:
            raise ModelError(f"the model's {STREAM_KEY} record names {lacking[0]!r}, which the model lacks")
    if unfed := set(manifest.inputs) - {*inputs, *manifest.optional_inputs}:
        raise ModelError(f"the model's {STREAM_KEY} record does not say what to feed {min(unfed)!r}")
    for before, after in record.state:  # A host hands it back as it is.
        if types[before] != types[after] or manifest.io.get(before) != manifest.io.get(after):
            raise ModelError(f"the step gives {after!r} in another form than it takes {before!r}")
    streams: list[tuple[str, StreamInput | StreamOutput]] = [*record.inputs.items(), *record.outputs.items()]
    for name, each in streams:
        if types[name][1][each.axis :][:1] != (each.chunk,):
            raise ModelError(f"the model's {STREAM_KEY} record gives {name!r} another chunk than the model does")
    return types

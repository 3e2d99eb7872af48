"""The inputs that verification and calibration run on: the user's, or seeded noise."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from math import prod
from tokenize import TokenError
from typing import Any

import numpy as np

from convlower.errors import InputError, VerificationError
from convlower.graph.ir import UNKNOWN, Array, Graph, Shape, Value, conforms
from convlower.layers.quantization import quant_params
from convlower.support.files import StrPath

Inputs = Mapping[str, Array] | StrPath
Feed = dict[str, Array]
MAX_INPUT_BYTES = 8 << 30
_SYMBOLIC_SIZES = (64, 224, 256, 1024, 16384, 1)
_GUESSED_BYTES = 1 << 28  # A guess at symbolic sizes that needs more is passed over.
_SEED = (0, 1)
_FLOAT16_STEP = 1e-3  # A fixed value has been rounded to its input's type, and the user's data may not have been.
_NOISE_SPAN = 8  # Standard normal noise lies within four deviations either way.


def load_feeds(inputs: Inputs, wanted: Sequence[Value]) -> list[Feed]:
    """One feed for each sample. Samples lie along an extra first axis, or along a batch axis that the model fixes.

    An input that has a default may be left out, and is then left out of the feeds.
    """
    arrays = inputs if isinstance(inputs, Mapping) else _read_archive(inputs)
    given = [value for value in wanted if value.default is None or value.name in arrays]
    if sorted(arrays) != sorted(value.name for value in given):
        names = [value.name for value in wanted]
        raise InputError(f"--inputs holds {sorted(arrays)}, but the model's inputs are {names}")
    samples = {value.name: _samples(np.asarray(arrays[value.name]), value) for value in given}
    if len(counts := {len(each) for each in samples.values()} - {1}) > 1:
        raise InputError(f"--inputs holds different numbers of samples: { {n: len(s) for n, s in samples.items()} }")
    return [{name: each[i % len(each)] for name, each in samples.items()} for i in range(max(counts, default=1))]


def without_fixed(inputs: Inputs | None, fixed: Mapping[str, Any]) -> Inputs | None:
    """Data that was recorded for the source may hold the inputs that are now fixed, if it agrees with them."""
    if inputs is None or not fixed:
        return inputs
    arrays = inputs if isinstance(inputs, Mapping) else _read_archive(inputs)
    for name in filter(arrays.__contains__, fixed):
        given, value = np.ravel(arrays[name]), np.ravel(fixed[name])
        if given.dtype.kind not in "fiub" or not given.size or given.size % value.size:
            agrees = False
        elif value.dtype.kind == "f":
            agrees = np.allclose(given.reshape(-1, value.size), value, rtol=_FLOAT16_STEP, atol=0)
        else:
            agrees = bool((given.reshape(-1, value.size) == value).all())
        if not agrees:
            raise InputError(f"--inputs holds other values for {name!r} than those that it is fixed at")
    return {name: array for name, array in arrays.items() if name not in fixed}


def sizes_to_try(wanted: Sequence[Value]) -> list[int]:
    """Sizes for the symbolic axes, the best first. Raises VerificationError if no noise can be made."""
    required = [value for value in wanted if value.default is None]
    for value in required:
        if value.dtype is None or value.shape is None or value.dtype.kind not in "fiub":
            raise VerificationError(f"cannot make up values for input {value.name!r}; pass --inputs")
    sizes = _SYMBOLIC_SIZES if any(UNKNOWN in (value.shape or ()) for value in required) else (1,)
    needed = {size: sum(_noise_bytes(value, size) for value in required) for size in sizes}
    if (least := min(needed.values())) > MAX_INPUT_BYTES:
        raise VerificationError(
            f"the inputs would take {least:,} bytes, and the limit is {MAX_INPUT_BYTES:,}; "
            "compile for a smaller --input-shape, or pass --no-verify"
        )
    return [size for size in sizes if needed[size] <= max(least, _GUESSED_BYTES)]


def shape_at(value: Value, symbolic_size: int) -> Shape:
    return tuple(symbolic_size if size == UNKNOWN else size for size in value.shape or ())


def noise_feeds(wanted: Sequence[Value]) -> Iterator[Feed]:
    """Signed noise, and then positive noise, which a Log needs. Inputs that have a default are left to it."""
    size = sizes_to_try(wanted)[0]
    for positive in (False, True):
        rng = np.random.default_rng(_SEED)
        yield {value.name: _noise(rng, value, size, positive) for value in wanted if value.default is None}


def spread_over_ranges(noise: Feed, graph: Graph) -> Feed:
    """Widen the noise of an input that is quantized to a far wider range, as pixels are. It would use few steps."""
    spread = dict(noise)
    for node in graph.nodes:
        if node.op == "QuantizeLinear" and (name := node.operands[0].name) in noise and (quant := quant_params(node)):
            integers = np.iinfo(quant.dtype)
            low, high = ((end - quant.zero) * quant.scale for end in (integers.min, integers.max))
            if (gain := (high - low) / _NOISE_SPAN) > 2:
                spread[name] = np.asarray(noise[name] * gain + (low + high) / 2, noise[name].dtype)
    return spread


def _noise_bytes(value: Value, symbolic_size: int) -> int:
    drawn = 4 if value.dtype in (np.float16, np.float32) else 8
    return drawn * prod(shape_at(value, symbolic_size))


def _noise(rng: np.random.Generator, value: Value, symbolic_size: int, positive: bool) -> Array:
    assert value.dtype is not None
    shape, dtype = shape_at(value, symbolic_size), value.dtype
    noise: Array
    if dtype.kind == "f":
        noise = rng.random(shape, np.float32) * 0.9 + 0.1 if positive else rng.standard_normal(shape, np.float32)
    elif prod(shape) == 1:
        noise = np.full(shape, True if dtype.kind == "b" else 2 - positive)
    elif dtype.kind != "b" and dtype.itemsize <= 2:
        noise = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, endpoint=True)
    else:
        noise = rng.integers(2, size=shape)  # Wider integers are usually indices.
    return np.asarray(noise, dtype)


def _read_archive(path: StrPath) -> dict[str, Array]:
    try:
        with zipfile.ZipFile(path) as archive:
            if (size := sum(member.file_size for member in archive.infolist())) > MAX_INPUT_BYTES:
                raise InputError(f"{path} unpacks to {size:,} bytes; the limit is {MAX_INPUT_BYTES:,}")
        with np.load(path, allow_pickle=False) as arrays:
            return {name: np.asarray(array) for name, array in arrays.items()}
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from error
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, MemoryError, TokenError) as error:
        raise InputError(f"{path} is not a whole .npz archive; write one with np.savez(path, name=array)") from error
    except ValueError as error:
        cause = "pickled objects are not loaded" if "pickle" in str(error) else error
        raise InputError(f"{path} must hold whole, plain arrays: {cause}") from error


def _samples(array: Array, value: Value) -> list[Array]:
    if value.dtype is not None:
        if not np.can_cast(array.dtype, value.dtype, "same_kind"):
            raise InputError(f"--inputs: {value.name!r} is {array.dtype}, but the model takes {value.dtype}")
        with np.errstate(over="ignore"):
            given, array = array, array.astype(value.dtype, copy=False)
        lost = np.isinf(array) & ~np.isinf(given) if array.dtype.kind == "f" else array != given
        if lost.any():
            raise InputError(f"--inputs: {value.name!r} holds values that do not fit the model's {value.dtype}")
    if array.dtype.kind == "f" and np.isnan(array).any():
        raise InputError(f"--inputs: {value.name!r} holds NaN")
    shape = value.shape
    if shape is None:
        return [array]
    if array.ndim == len(shape) + 1:
        samples = [np.asarray(each) for each in array]
    elif array.ndim == len(shape) > 1 and 0 < shape[0] < len(array) and len(array) % shape[0] == 0:
        samples = np.split(array, len(array) // shape[0])
    else:
        samples = [array]
    if not samples or not conforms(samples[0].shape, shape):
        expected = ["?" if size == UNKNOWN else size for size in shape]
        raise InputError(f"--inputs: {value.name!r} has shape {list(array.shape)}, but the model takes {expected}")
    return samples

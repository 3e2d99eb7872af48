"""Seeded damage to valid models and profiles."""

import random
import re

import numpy as np
import onnx
from bad_input.originals import ORIGINALS
from onnx import helper, numpy_helper

from convlower.onnx_io.stored import nested_graphs
from convlower.profile import builtin_names, builtin_text

NUMBERS = [-(2**63), -1000, -5, -2, -1, 0, 0, 1, 1, 2, 2, 3, 4, 5, 7, 64, 1000, 2**16, 2**31, 2**40, 2**63 - 1]
REALS = [0.0, -1.0, 0.5, 3.0, 1e-40, 1e30, float("inf"), float("nan")]
WORDS = ["", "x", "y", "SAME_LOWER", "VALID", "linear", "reflect", "edge", "層", "\x00", "com.microsoft", "ai.onnx"]
ATTRIBUTES = (
    *("auto_pad", "axes", "axis", "block_size", "ceil_mode", "count_include_pad", "dilations", "flatten", "group"),
    *("keepdims", "kernel_shape", "mode", "output_padding", "output_shape", "pads", "perm", "shape", "strides"),
)
OPERATORS = sorted({each.name for each in onnx.defs.get_all_schemas() if not each.domain})
DTYPES = [np.float16, np.float32, np.float64, np.int8, np.uint8, np.int32, np.int64, bool, np.complex64]


def nodes(model):
    return [node for holder in (*nested_graphs(model.graph), *model.functions) for node in holder.node]


def tensor_names(model):
    stored = [each.name for each in (*model.graph.input, *model.graph.initializer)]
    return ["", "absent", *stored, *(name for node in nodes(model) for name in node.output)]


def edit_list(rng, items, pool):
    """Change, drop or add one item."""
    at, action = rng.randrange(len(items) or 1), rng.random()
    if items and action < 0.7:
        items[at] = rng.choice(pool)
    elif items and action < 0.85:
        del items[at]
    else:
        items.append(rng.choice(pool))


def attribute_value(rng, model):
    attribute = rng.choice([each for node in nodes(model) for each in node.attribute] or [onnx.AttributeProto()])
    if attribute.type == attribute.INTS:
        edit_list(rng, attribute.ints, NUMBERS)
    elif attribute.type == attribute.STRING:
        attribute.s = rng.choice(WORDS).encode()
    elif attribute.type == attribute.FLOAT:
        attribute.f = rng.choice(REALS)
    else:
        attribute.i = rng.choice(NUMBERS)


def attribute_set(rng, model):
    node = rng.choice(nodes(model))
    name = rng.choice([each.name for each in node.attribute] * 8 + list(ATTRIBUTES))
    numbers = rng.choices(NUMBERS, k=rng.randint(1, 6))
    values = [numbers[0], numbers, rng.choice(REALS), [1.0, 2.0], rng.choice(WORDS), ["a"], b"\xff"]
    value = rng.choice([*values, numpy_helper.from_array(np.array(numbers)), None, None])
    kept = [each for each in node.attribute if each.name != name or rng.random() < 0.1]
    del node.attribute[:]
    node.attribute.extend(kept if value is None else [*kept, helper.make_attribute(name, value)])


def constant(rng, model):
    tensor = rng.choice(model.graph.initializer)
    try:
        data = numpy_helper.to_array(tensor).copy()
    except (ValueError, TypeError, KeyError):
        return  # An earlier mutation broke it.
    if data.size and rng.random() < 0.6:
        data.flat[rng.randrange(data.size)] = np.array(rng.choice(REALS if data.dtype.kind == "f" else NUMBERS))
    else:
        reshaped = [data[None], data.ravel(), data.ravel()[:1], data.ravel()[:0], data.T, np.zeros((), data.dtype)]
        data = rng.choice([*reshaped, np.atleast_1d(data)[1:], *(data.real.astype(each) for each in DTYPES)])
    tensor.CopyFrom(numpy_helper.from_array(data, tensor.name))


def stored_form(rng, model):
    tensors = [*model.graph.initializer, *(a.t for n in nodes(model) for a in n.attribute if a.HasField("t"))]
    tensors += [part for each in model.graph.sparse_initializer for part in (each, each.values, each.indices)] * 3
    tensor = rng.choice(tensors)
    if rng.random() < 0.6 or isinstance(tensor, onnx.SparseTensorProto):
        edit_list(rng, tensor.dims, NUMBERS)
    else:
        tensor.data_type = rng.randrange(30)


def declaration(rng, model):
    kind = rng.choice([*model.graph.input, *model.graph.input, *model.graph.output]).type
    dims, action = kind.tensor_type.shape.dim, rng.random()
    if dims and action < 0.5:
        rng.choice(dims).dim_value = rng.choice(NUMBERS)
    elif dims and action < 0.65:
        rng.choice(dims).dim_param = rng.choice(WORDS)
    elif action < 0.75:
        dims.pop() if dims and rng.random() < 0.5 else dims.add(dim_value=2)
    elif action < 0.9:
        kind.tensor_type.elem_type = rng.randrange(30)
    else:
        rng.choice([kind.Clear, lambda: kind.tensor_type.ClearField("shape"), kind.sequence_type.SetInParent])()


def wiring(rng, model):
    node = rng.choice(nodes(model))
    edit_list(rng, rng.choice([node.input, node.input, node.output]), tensor_names(model))


def naming(rng, model):
    named = [*nodes(model), *model.graph.input, *model.graph.output, *model.graph.initializer, *model.functions]
    rng.choice(named).name = rng.choice([*WORDS, *tensor_names(model)])


def operator(rng, model):
    node = rng.choice(nodes(model))
    if rng.random() < 0.2:
        node.domain = rng.choice(WORDS)
        model.opset_import.extend([helper.make_opsetid(node.domain, 1)] * rng.randrange(2))
    else:
        node.op_type = rng.choice(rng.choice([OPERATORS, [each.op_type for each in nodes(model)]]))
        del node.attribute[: rng.choice([0, 99])]


def versions(rng, model):
    if rng.random() < 0.2:
        model.ir_version = rng.choice(NUMBERS)
    else:
        rng.choice(model.opset_import).version = rng.choice([*range(1, 32), *NUMBERS])


def damaged_bytes(rng, content):
    content = bytearray(content)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(content))
        content[at : at + rng.choice([0, 1, 1, 1, 1, 1, 1, 4])] = [rng.choice([rng.randrange(256), content[at] ^ 1])]
    return bytes(content)


def damaged_profile(rng, text):
    for _ in range(rng.randint(1, 4)):
        number = rng.choice(list(re.finditer(r"(?m)\b\d+\b(?=[^#\n]*(#|$))", re.sub("#.*", _blank, text))))
        text = f"{text[: number.start()]}{rng.choice([*NUMBERS[4:], 1, 2, 3, 5, 8])}{text[number.end() :]}"
    lines = text.splitlines(keepends=True)
    del lines[(at := rng.randrange(len(lines))) : at + rng.randrange(2)]
    content = "".join(lines).encode()
    return damaged_bytes(rng, content) if rng.random() < 0.1 else content


def _blank(match):
    return " " * len(match[0])


MUTATORS = [attribute_value, attribute_set, constant, declaration, wiring] * 2
MUTATORS += [stored_form, naming, operator, operator, versions]


def mutant(seed):
    """The bytes of a model and of a profile, one of which is damaged."""
    rng = random.Random(seed)
    model, kind = rng.choice(ORIGINALS)(), rng.random()
    profile = builtin_text(rng.choice(["npu", "npu", rng.choice(builtin_names())]))
    if kind < 0.15:
        return model.SerializeToString(), damaged_profile(rng, profile)
    if kind < 0.3:
        return damaged_bytes(rng, model.SerializeToString()), profile.encode()
    with np.errstate(all="ignore"):
        for mutate in rng.choices(MUTATORS, k=rng.choice([1, 1, 1, 2, 3])):
            mutate(rng, model)
    return model.SerializeToString(), profile.encode()

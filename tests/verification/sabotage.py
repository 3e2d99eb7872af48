"""Models to verify, and ways to spoil their lowered forms."""

import json

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from support.net import Net
from support.targets import NPU

import convlower

KEY = "convlower.tensors"


def network(head="GlobalAveragePool", quantized=False):
    net = Net()
    x = net.input(1, 4, 6, 24, 24)
    for name in ("first", "second", "third"):
        weights = net.rng.integers(-127, 128, (4, 4, 3, 3, 3)).astype(np.int8)
        operands = (
            (net.rounded(x, 0.03), net.DequantizeLinear(weights, np.float32(0.0015)))
            if quantized
            else (x, weights * 0.0015)
        )
        x = net.Conv(*operands, pads=[1] * 6, name=name)
    x = net.rounded(x, 0.03) if quantized else x
    return net.model(net.ArgMax(net.GlobalAveragePool(x), axis=1) if head == "ArgMax" else net.GlobalAveragePool(x))


def with_wrong_tap(model, layer):
    makers = {node.output[0]: node for node in model.graph.node}
    name = next(node for node in model.graph.node if node.op_type == "Conv" and node.name.startswith(layer)).input[1]
    (tensor,) = (
        each for each in model.graph.initializer if each.name == (makers[name].input[0] if name in makers else name)
    )
    weights = numpy_helper.to_array(tensor).copy()
    weights.flat[np.abs(weights).argmax()] = 0
    tensor.CopyFrom(numpy_helper.from_array(weights, tensor.name))
    return model


def lower(source, target=NPU, **options):
    return convlower.compile(source, target, verify=False, **options).model


def copy(model):
    return onnx.ModelProto.FromString(model.SerializeToString())


def with_constant(model, name, change):
    model = copy(model)
    (tensor,) = (each for each in model.graph.initializer if each.name == name)
    data = numpy_helper.to_array(tensor)
    tensor.CopyFrom(numpy_helper.from_array(np.asarray(change(data.copy()), data.dtype), name))
    return model


def with_record(model, edit):
    """`edit` changes the record's JSON in place."""
    model, properties = copy(model), {each.key: each.value for each in model.metadata_props}
    record = json.loads(properties.get(KEY, '{"version": 1, "probes": [], "calibrated": []}'))
    edit(record)
    helper.set_model_props(model, properties | {KEY: json.dumps(record)})
    return model


def refused(source, lowered, match="first diverges", **options):
    with pytest.raises(convlower.VerificationError, match=match) as caught:
        convlower.verify(source, lowered, **options)
    return caught.value.verification


def plus(offset, shape, dtype=np.float32, head=lambda net, y: y, gain=1):
    """`head(x * gain + offset)`. Two with different offsets are a source and a faulty lowering of it."""
    net = Net(dtype=dtype)
    y = net.Add(net.Mul(net.input(*shape), np.asarray(gain, dtype)), np.asarray(offset, dtype), name="sum")
    return net.model(head(net, y))

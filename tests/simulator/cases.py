"""Small models, devices and a slow reference for the simulator's tests."""

from functools import reduce
from itertools import product

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from convlower.device.cost import Cost
from convlower.device.placement import Placer
from convlower.onnx_io.reading import read_graph
from convlower.onnx_io.stored import load_model
from convlower.profile import Target

COUNTED = ("compute_cycles", "cycles", "multiplications", "rounds", "bytes_moved", "im2col_bytes")
node = helper.make_node


def device(input_lanes=8, output_lanes=8, depthwise="one_lane", zero_skip=False, depthwise_lanes=None, **sections):
    array = {"input_lanes": input_lanes, "output_lanes": output_lanes, "depthwise": depthwise, "zero_skip": zero_skip}
    defaults = {"name": "test", "array": array | {"depthwise_lanes": depthwise_lanes}, "cost": {"node_penalty": 0}}
    return Target.model_validate(defaults | sections)


def integers(*shape, zeros=0.0, seed=0, dtype=np.float32):
    """Small enough that every sum is exact. The share `zeros` of them are 0.0 or -0.0."""
    rng = np.random.default_rng([seed, *shape])
    return (rng.choice([-3.0, -2, -1, 1, 2, 3], shape) * (rng.random(shape) >= zeros)).astype(dtype)


def model_of(nodes, shape, constants, dtype=TensorProto.FLOAT, opset=17, inputs=(), result=None):
    """From `x` to `y`."""
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info("x", dtype, shape), *inputs],
        [helper.make_tensor_value_info("y", result or dtype, None)],
        [numpy_helper.from_array(np.asarray(data), name) for name, data in constants.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


def layer(shape, weights, bias=None, op="Conv", **attributes):
    constants = {"w": weights} | ({} if bias is None else {"b": bias})
    conv = node(op, ["x", *constants], ["y"], "conv", **attributes)
    return model_of([conv], shape, constants, helper.np_dtype_to_tensor_dtype(weights.dtype))


def network(zeros=0.0):
    """A stem, a large depthwise kernel with a residual, a pool, an upsampling and a classifier."""
    nodes = [
        node("Conv", ["x", "stem", "bias"], ["a"], "stem", strides=[2, 2], pads=[2] * 4),
        node("Relu", ["a"], ["b"]),
        node("Conv", ["b", "wide"], ["c"], "wide", group=12, pads=[3] * 4),
        node("Add", ["b", "c"], ["d"]),
        node("MaxPool", ["d"], ["e"], kernel_shape=[2, 2], strides=[2, 2]),
        node("ConvTranspose", ["e", "up"], ["f"], "up", strides=[2, 2]),
        node("GlobalAveragePool", ["f"], ["g"]),
        node("Flatten", ["g"], ["h"]),
        node("MatMul", ["h", "head"], ["y"]),
    ]
    shapes = {"stem": (12, 3, 5, 5), "bias": (12,), "wide": (12, 1, 7, 7), "up": (12, 5, 3, 3), "head": (5, 4)}
    return model_of(nodes, (1, 3, 20, 24), {name: integers(*shape, zeros=zeros) for name, shape in shapes.items()})


def quantized_layer(shape, weights, zero, op="Conv", **attributes):
    """A QDQ layer of uint8 weights, with one zero point or one for each filter."""
    scale = (1 + np.arange(np.size(zero), dtype=np.float32)).reshape(np.shape(zero)) / np.float32(64)
    nodes = [
        node("QuantizeLinear", ["x", "step", "middle"], ["xq"]),
        node("DequantizeLinear", ["xq", "step", "middle"], ["xd"]),
        node("DequantizeLinear", ["w", "scale", "zero"], ["wd"], axis=int(op == "ConvTranspose")),
        node(op, ["xd", "wd"], ["sum"], "conv", **attributes),
        node("QuantizeLinear", ["sum", "step", "middle"], ["yq"]),
        node("DequantizeLinear", ["yq", "step", "middle"], ["y"]),
    ]
    grids = {"step": np.float32(1 / 32), "middle": np.uint8(128), "scale": scale, "zero": np.asarray(zero, np.uint8)}
    return model_of(nodes, shape, grids | {"w": weights.astype(np.uint8)})


def assert_counts_are_the_cost_models(simulation, model, target):
    graph = read_graph(load_model(model))
    graph.sweep()
    costs = {each.name: Placer(target).cost(each) for each in graph.walk()}
    names = COUNTED if target.array else COUNTED[2:]

    def counts(of):
        return {name: getattr(of, name) for name in names}

    expected = {name: counts(cost) for name, cost in costs.items() if cost._replace(host_ops=0) != Cost(nodes=1)}
    assert {each.name: counts(each) for each in simulation.layers} == expected
    total = reduce(Cost.plus, costs.values())
    assert counts(simulation.totals) == counts(total)
    assert simulation.totals.utilisation == total.utilisation(target.array)


def reference(x, weights, bias, op, group, strides, dilations, pads, output_padding=0):
    """A convolution from its definition, one pair of input and output positions at a time."""
    sizes, kernel = np.array(x.shape[2:]), weights.shape[2:]
    begin, end = np.split(np.array(pads), 2)
    span = (np.array(kernel) - 1) * dilations + 1
    grouped, maps = weights.reshape(group, -1, *weights.shape[1:]), x.reshape(len(x), group, -1, *sizes)
    if transposed := op == "ConvTranspose":
        grouped, out = grouped.swapaxes(1, 2), (sizes - 1) * strides + span + output_padding - begin - end
    else:
        out = (sizes + begin + end - span) // strides + 1
    y = np.zeros((len(x), group, grouped.shape[1], *out))
    for window, tap in product(np.ndindex(*(sizes if transposed else out)), np.ndindex(*kernel)):
        reached = np.multiply(window, strides) + np.multiply(tap, dilations) - begin
        if ((reached >= 0) & (reached < (out if transposed else sizes))).all():
            read, written = (window, reached) if transposed else (reached, window)
            y[(..., *written)] += np.einsum("gfc,ngc->ngf", grouped[(..., *tap)], maps[(..., *read)])
    return y.reshape(len(x), -1, *out) + bias.reshape(-1, *[1] * len(out))

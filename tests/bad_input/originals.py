"""Small valid models, which the other files here damage. Each has something that the `npu` profile must rewrite."""

import numpy as np
import onnx
from onnx import helper, numpy_helper
from support.net import Net


def image():
    net = Net()
    x = net.conv(net.input(1, 4, 12, 12), 6, 4, 5, 5, pads=[2] * 4, strides=[1, 1], dilations=[1, 1], group=1)
    x = net.BatchNormalization(x, *(np.abs(net.weights(6)) for _ in range(4)), epsilon=1e-3)
    x = net.MaxPool(net.Clip(x, 0.0, 60.0), kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1)
    x = net.conv(net.Pad(x, [0, 0, 1, 1, 0, 0, 1, 1], mode="constant"), 6, 1, 3, 3, group=6, dilations=[2, 2])
    x = net.Gemm(net.Flatten(net.GlobalAveragePool(x), axis=1), net.weights(3, 6), transB=1)
    return net.model(x)


def video():
    net = Net(opset=13)
    x = net.Relu(net.conv(net.input("N", 2, 4, 6, 6), 4, 2, 3, 3, 3, auto_pad="SAME_UPPER"))
    a, b = net.Split(x, [2, 2], axis=1, outputs=2)
    x = net.AveragePool(net.Concat(b, net.Add(a, b), axis=1), kernel_shape=[2, 2, 2], strides=[2, 2, 2])
    x = net.Slice(net.Transpose(x, perm=[0, 2, 1, 3, 4]), [0], [3], [2], [2])
    return net.model(net.ReduceMean(x, axes=[3], keepdims=1), net.Softmax(x, axis=2))


def decoder():
    net = Net(opset=18)
    x = net.ConvTranspose(net.input(1, 2, 2, 3, 3), net.weights(2, 2, 2, 2, 2), strides=[2, 2, 2])
    x = net.Resize(x, "", [1.0, 1.0, 1.0, 2.0, 2.0], mode="nearest")
    x = net.InstanceNormalization(x, net.weights(2), net.weights(2))
    rows = net.Concat(net.Slice(net.Shape(x), [0], [2]), [-1], axis=0)
    x = net.conv(net.Reshape(net.PRelu(x, net.weights(2, 1, 1, 1)), rows), 2, 2, 4, strides=[3])
    return net.model(net.Squeeze(net.Unsqueeze(x, [2]), [0]))


def quantized():
    net = Net()
    weights = net.DequantizeLinear(net.weights(4, 2, 2, 3, 3).astype(np.int8), [0.1] * 4, np.zeros(4, np.int8), axis=0)
    bias = net.DequantizeLinear(net.weights(4).astype(np.int32), [0.005] * 4, axis=0)
    x = net.Conv(net.rounded(net.input(1, 2, 3, 6, 6), 0.05), weights, bias)
    return net.model(net.rounded(net.MaxPool(net.rounded(net.Relu(x), 0.07), kernel_shape=[1, 2, 2]), 0.07))


def integers():
    net = Net(opset=12)
    grid = net.constant(0.05), net.constant(np.uint8(128))
    x = net.QuantizeLinear(net.input(1, 2, 8, 8), *grid)
    x = net.QLinearConv(x, *grid, net.weights(2, 2, 5, 5).astype(np.int8), 0.03, np.int8(0), *grid, pads=[1] * 4)
    return net.model(net.DequantizeLinear(net.MaxPool(x, kernel_shape=[2, 2]), *grid))


def folded():
    net = Net(opset=11)
    ones = net.ConstantOfShape([2, 2, 5, 5], value=numpy_helper.from_array(np.ones(1, np.float32)))
    ramp = net.Cast(net.Range(np.int64(0), np.int64(5), np.int64(1)), to=onnx.TensorProto.FLOAT)
    weights = net.Mul(ones, net.Expand(net.Tile(net.Reshape(ramp, [1, 5]), [5, 1]), [2, 1, 5, 5]))
    bias = net.Constant(value=numpy_helper.from_array(net.weights(2)))
    model = net.model(net.Add(net.Conv(net.input(1, 2, 8, 8), weights, bias), "sparse"))
    parts = numpy_helper.from_array(net.weights(2), "sparse"), numpy_helper.from_array(np.array([1, 7]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [4, 4]))
    return model


def branching():
    net = Net()
    x, flag = net.input(1, 2, 8, 8), net.input(dtype=bool)

    def branch(op, *operands, **attrs):
        result = helper.make_tensor_value_info(op, onnx.TensorProto.FLOAT, [1, 2, 4, 4])
        return helper.make_graph([helper.make_node(op, [x, *operands], [op], **attrs)], op, [], [result])

    branches = branch("Conv", net.constant(net.weights(2, 2, 5, 5))), branch("MaxPool", kernel_shape=[5, 5])
    model = net.model(net.If(flag, then_branch=branches[0], else_branch=branches[1]))
    model.graph.node.append(helper.make_node("Twice", [model.graph.output[0].name], ["y"], domain="local"))
    body = [helper.make_node("Add", ["a", "a"], ["b"])]
    model.functions.append(helper.make_function("local", "Twice", ["a"], ["b"], body, model.opset_import))
    model.opset_import.append(helper.make_opsetid("local", 1))
    model.graph.output[0].name = "y"
    return model


def old():
    net = Net(opset=9)
    x = net.Pad(net.input(1, 2, 8, 8), pads=[0, 0, 1, 1, 0, 0, 1, 1])
    return net.model(net.Slice(net.conv(x, 2, 2, 5, 5), starts=[1], ends=[4], axes=[2]))


def optimised():
    """As onnxruntime saves a model, with an input that has a default and a function of another opset."""
    net, contrib = Net(opset=13), {"domain": "com.microsoft"}
    weights = net.weights(2, 2, 5, 5), net.weights(2), net.weights(1, 2, 4, 4)
    x = net.FusedConv(net.input(1, 2, 8, 8), *weights, activation="Clip", activation_params=[0.0, 6.0], **contrib)
    x = net.FusedMatMul(x, net.weights(4, 4), transB=1, alpha=0.5, **contrib)
    x = net.Reshape(net.LayerNormalization(net.QuickGelu(x, **contrib), net.weights(4), axis=-1), [1, 8, 4])
    x = net.SkipLayerNormalization(x, net.BiasGelu(x, net.weights(4), **contrib), net.weights(4), **contrib)
    x = net.rounded(net.Mul(x, net.constant([2.0], net.input(1, name="gain"))), 0.1, dtype=np.uint8)
    graph = helper.make_graph(net.nodes, "net", net.inputs, [], net.constants)
    graph.node.append(helper.make_node("Mean", [x], ["y"], domain="local"))
    graph.output.append(helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [1, 1, 4]))
    body = [helper.make_node("Softmax", ["a"], ["b"]), helper.make_node("ReduceSum", ["b"], ["c"], axes=[1])]
    function = helper.make_function("local", "Mean", ["a"], ["c"], body, [helper.make_opsetid("", 11)])
    imports = [helper.make_opsetid(*each) for each in [("", 13), ("com.microsoft", 1), ("local", 1)]]
    return helper.make_model(graph, opset_imports=imports, functions=[function], ir_version=8)


ORIGINALS = [image, video, decoder, quantized, integers, folded, branching, old, optimised]

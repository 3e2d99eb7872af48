"""Subgraphs for tests, written with a `Net`."""

import numpy as np
from onnx import helper

from convlower.onnx_io.control_flow import unrolling
from support.net import Net


class Body(Net):
    """Its names begin with `prefix`, so that they differ from those around it."""

    def __init__(self, prefix, outer):
        super().__init__(outer.opset, len(prefix) + len(outer.nodes), outer.dtype)
        self.prefix = prefix

    def input(self, *shape, dtype=None):
        return super().input(*shape, name=f"{self.prefix}_in{len(self.inputs)}", dtype=dtype)

    def loop_inputs(self):
        return self.input(dtype=np.int64), self.input(dtype=bool)

    def constant(self, value, name=None):
        return super().constant(value, name or f"{self.prefix}_c{len(self.constants)}")

    def node(self, op, *operands, name=None, **attrs):
        return super().node(op, *operands, name=name or f"{self.prefix}_{op.lower()}{len(self.nodes)}", **attrs)

    def graph(self, *outputs):
        infos = [helper.make_empty_tensor_value_info(name) for name in outputs]
        return helper.make_graph(self.nodes, self.prefix, self.inputs, infos, self.constants)


def branches(net, then, otherwise):
    """The attributes of an If, of two functions that each write a result in a body."""
    bodies = {side: Body(f"{side}{len(net.nodes)}{getattr(net, 'prefix', '')}", net) for side in "te"}
    return {
        "then_branch": bodies["t"].graph(then(bodies["t"])),
        "else_branch": bodies["e"].graph(otherwise(bodies["e"])),
    }


def keep_loops(monkeypatch):
    """For tests of the loops that stay."""
    monkeypatch.setattr(unrolling, "MAX_UNROLLED_NODES", 0)


def by_rate(samples="samples", dtype=np.float32):
    """As voice detectors are exported: 512 samples at 16 kHz, and 256 at any other rate."""
    net = Net(dtype=dtype)
    x, rate = net.input(1, samples), net.input(name="rate", dtype=np.int64)
    sides = branches(net, lambda b: b.MatMul(x, b.weights(512, 4)), lambda b: b.MatMul(x, b.weights(256, 4)))
    return net.model(net.If(net.Equal(rate, np.int64(16000)), name="by_rate", **sides), infer=False)

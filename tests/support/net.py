"""Small models for tests. Weights are small integers, so that float results are exact in any order of summation."""

import numpy as np
import onnx
from onnx import helper, numpy_helper


class Net:
    """`net.Relu(x)` adds a node and gives its output's name. Arrays and lists among the operands become constants."""

    def __init__(self, opset=17, seed=0, dtype=np.float32):
        self.opset, self.rng, self.dtype = opset, np.random.default_rng(seed), np.dtype(dtype)
        self.nodes, self.inputs, self.constants = [], [], []

    def input(self, *shape, name=None, dtype=None):
        name = name or ("x" if not self.inputs else f"x{len(self.inputs)}")
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype or self.dtype))
        self.inputs.append(helper.make_tensor_value_info(name, kind, shape))
        return name

    def constant(self, value, name=None):
        array = np.asarray(value)
        array = array.astype(self.dtype) if array.dtype == np.float64 else array
        self.constants.append(numpy_helper.from_array(array, name or f"c{len(self.constants)}"))
        return self.constants[-1].name

    def weights(self, *shape):
        return self.rng.choice([-3, -2, -1, 1, 2, 3], shape).astype(self.dtype)

    def node(self, op, *operands, outputs=1, name=None, **attrs):
        name = name or f"{op.lower()}{len(self.nodes)}"
        inputs = [each if isinstance(each, str) else self.constant(each) for each in operands]
        results = [f"{name}_out{i or ''}" for i in range(outputs)]
        self.nodes.append(helper.make_node(op, inputs, results, name, **attrs))
        return results[0] if outputs == 1 else results

    def __getattr__(self, op):
        if not op[0].isupper():
            raise AttributeError(op)
        return lambda *operands, **attrs: self.node(op, *operands, **attrs)

    def conv(self, x, *weight_shape, **attrs):
        return self.Conv(x, self.weights(*weight_shape), self.weights(weight_shape[0]), **attrs)

    def rounded(self, x, scale, zero=0, dtype=np.int8):
        grid = self.constant(np.asarray(scale, self.dtype)), self.constant(np.asarray(zero, dtype))
        return self.DequantizeLinear(self.QuantizeLinear(x, *grid), *grid)

    def model(self, *outputs, infer=True):
        """Outputs are declared with their type and rank, and no sizes. onnx 1.18 may crash inferring a bad model."""
        graph = helper.make_graph(self.nodes, "net", self.inputs, [], self.constants)
        imports = [helper.make_opsetid("", self.opset)]
        model = helper.make_model(
            graph, opset_imports=imports, ir_version=max(helper.find_min_ir_version_for(imports), 4)
        )
        inferred = onnx.shape_inference.infer_shapes(model, data_prop=True).graph if infer else model.graph
        known = {info.name: info.type.tensor_type for info in (*inferred.value_info, *inferred.input)}
        for name in outputs:
            found = known.get(name)
            kind = found.elem_type if found and found.elem_type else helper.np_dtype_to_tensor_dtype(self.dtype)
            shape = [None] * len(found.shape.dim) if found and found.HasField("shape") else None
            model.graph.output.append(helper.make_tensor_value_info(name, kind, shape))
        return model

"""Running a model in onnxruntime, with no graph optimisation: that would move a QDQ model's results."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from onnx import GraphProto, TensorProto, helper

from convlower.graph.ir import Array, Names, Node
from convlower.onnx_io.old_average_pool import AFFECTED_OPSETS, respell_average_pools
from convlower.onnx_io.stored import StoredModel, nested_graphs, nested_nodes

_NEWEST_IR_FOR_ALL_RUNTIMES = 10


class RunError(Exception):
    """onnxruntime refused a model or its inputs."""


def would_crash(node: Node) -> bool:
    """onnxruntime reads the first element of each map that it normalises, and the process ends if there is none."""
    return node.op == "InstanceNormalization" and not node.domain and 0 in (node.operands[0].shape or ())[2:]


class Session:
    """Runs `model`, giving the named tensors, which need not be among its outputs."""

    def __init__(self, model: StoredModel, wanted: Sequence[str], threads: int = 0) -> None:
        import onnxruntime as ort

        skeleton = model.fork().skeleton
        # onnx stamps new files with an IR version that onnxruntime may not know yet, whatever they hold.
        skeleton.ir_version = min(max(skeleton.ir_version, 4), _NEWEST_IR_FOR_ALL_RUNTIMES)
        self._wanted = list(dict.fromkeys(wanted))
        del skeleton.graph.output[:], skeleton.graph.value_info[:]
        for name in self._wanted:
            skeleton.graph.output.add(name=name)
        if model.opset in AFFECTED_OPSETS:
            respell_average_pools(skeleton.graph)
        _widen_pad_axes(skeleton.graph)
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.execution_order = ort.ExecutionOrder.PRIORITY_BASED  # The file's order, so memory can be foreseen.
        options.log_severity_level = 4
        options.intra_op_num_threads = threads
        options.enable_cpu_mem_arena = options.enable_mem_pattern = False
        options.enable_mem_reuse = False  # It goes by inferred shapes, which are wrong behind some ceil_mode pools.
        options.add_session_config_entry("session.disable_prepacking", "1")
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        # onnxruntime refuses repeated node names, which ONNX allows, and weights for an initializer that it dropped.
        used, names = set(self._wanted), Names()
        for node in nested_nodes(skeleton.graph):
            node.name = node.name and names.claim(node.name)
            used.update(node.input)
        weights = {name: np.ascontiguousarray(data) for name, data in model.weights.items() if name in used}
        try:
            self._weights = [ort.OrtValue.ortvalue_from_numpy(data) for data in weights.values()]
            options.add_external_initializers(list(weights), self._weights)
            self._session = ort.InferenceSession(
                skeleton.SerializeToString(), options, ["CPUExecutionProvider"], enable_fallback=False
            )
        except Exception as error:  # onnxruntime's errors share no base class.
            raise RunError(_plain(error, model.opset)) from error
        self._opset, self._run_options = model.opset, ort.RunOptions()
        self._run_options.log_severity_level = options.log_severity_level

    def run(self, feed: Mapping[str, Array]) -> dict[str, Any]:
        # Python sees a signal only between its own steps, and a Loop may never end. So another thread does the work.
        with ThreadPoolExecutor(1) as worker:
            try:
                results = worker.submit(self._session.run, self._wanted, dict(feed), self._run_options).result()
            except KeyboardInterrupt:
                self._run_options.terminate = True
                raise
            except Exception as error:
                raise RunError(_plain(error, self._opset)) from error
        return dict(zip(self._wanted, results, strict=True))


def _widen_pad_axes(main: GraphProto) -> None:
    """Pad may have int32 axes, but onnxruntime's shape inference stops at a constant of that type."""
    for graph in reversed(list(nested_graphs(main))):
        for index, node in reversed(list(enumerate(graph.node))):
            if node.op_type == "Pad" and not node.domain and any(node.input[3:]):
                cast = helper.make_node("Cast", node.input[3:], [f"{node.output[0]}#axes"], to=TensorProto.INT64)
                node.input[3] = cast.output[0]
                graph.node.insert(index, cast)


def _plain(error: Exception, opset: int) -> str:
    """Without error codes, and without places in onnxruntime's own source."""
    text = str(error).strip()
    if newest := re.search(r"support for domain ai\.onnx is till opset (\d+)", text):
        return f"it is of opset {opset}, and the installed onnxruntime loads up to {newest[1]}; export at that or lower"
    if custom := re.search(r"(\S+)\(-?\d+\) is not a registered function/op", text):
        return f"it has the custom operator {custom[1]}, which onnxruntime lacks"
    return re.sub(
        r"^\[ONNXRuntimeError\] : \d+ : \w+ : |\S+\.(?:cc|h):\d+ [^(\n]*::[^(\n]*\([^)]*\)(?: const)? ", "", text
    )

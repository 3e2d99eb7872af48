"""A vendor's tool for tests. The JSON in FAKE_TOOL says what it does on meeting a node, by operator or by name."""

import json
import os
import runpy
import subprocess
import sys
from collections import Counter
from importlib.util import find_spec
from pathlib import Path

RULES = json.loads(os.environ["FAKE_TOOL"])
# Importing all of onnx would take longer than most tests.
PROTOS = runpy.run_path(str(Path(find_spec("onnx").origin).with_name("onnx_ml_pb2.py")))


def start():
    if "broken" in RULES:
        raise ImportError(RULES["broken"])


def words_for(node, graph):
    """A Conv also goes by its rank and its kernel's last size, as `Conv3D` and `Conv5`."""
    weights = [each.dims for each in graph.initializer if node.op_type == "Conv" and each.name == node.input[1]]
    return {"*", node.op_type, node.name, *(word for w in weights for word in (f"Conv{len(w) - 2}D", f"Conv{w[-1]}"))}


def build(job):
    graph = PROTOS["ModelProto"].FromString(Path(job.model).read_bytes()).graph
    nodes = {node.name: words_for(node, graph) for node in graph.node}
    met = {rule for rule, words in RULES.items() if isinstance(words, list) and set().union(*nodes.values()) & {*words}}
    with open(os.environ["FAKE_JOURNAL"], "a") as journal:
        orphan = "orphan" in met and subprocess.Popen(["sleep", "600"]).pid
        entry = {"pid": os.getpid(), "orphan": orphan, "quantize": job.quantize, "samples": job.sample_count}
        print(json.dumps(entry), file=journal)
    print("\x1b[32mbuilding\x1b[0m")
    if "abort" in met:
        os.abort()
    if "killed" in met:
        os.kill(os.getpid(), 9)
    if "refuse" in met:
        raise ValueError("this operator is not supported")
    while "hang" in met:
        os.read(os.pipe()[0], 1)
    if "silent" in met:
        sys.exit(0)
    prices, cpu = RULES.get("prices", {}), set(RULES.get("cpu", ()))
    layers = [
        {
            "name": f"{node.name}_fused",
            "op": node.op_type,
            "on_cpu": bool(nodes[node.name] & cpu),
            "cycles": max((prices[word] for word in nodes[node.name] & {*prices}), default=10),
        }
        for node in graph.node
    ]
    job.record(cycles=sum(each["cycles"] for each in layers), uncosted_bytes=RULES.get("uncosted_bytes"))
    job.record(cpu_ops=Counter(each["op"] for each in layers if each["on_cpu"]), error="overflow" * ("flaw" in met))
    job.record(layers=layers if RULES.get("table", True) else [])
    if "forget" not in met:
        Path(job.output).write_text(" ".join(node.op_type for node in graph.node))
    return met


def simulate(job, met):
    import onnxruntime

    if "no_simulator" in met:
        os.abort()
    session = onnxruntime.InferenceSession(job.model)
    gain = -1 if "wrong" in met else RULES.get("gain", 1.1) if "rough" in met else 1
    return [[y * gain for y in session.run(None, sample)] for sample in job.samples()]

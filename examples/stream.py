"""Run a step from `convlower compile --stream` over a sequence. It needs numpy and onnxruntime, and not convlower.

python examples/stream.py STEP.onnx INPUTS.npz OUTPUTS.npz
"""

import json
import sys
from itertools import count

import numpy as np
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument


def run(session: onnxruntime.InferenceSession, sequences: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """A live host runs the same loop, and uses each result as it comes."""
    metadata = session.get_modelmeta().custom_metadata_map
    stream, layouts = json.loads(metadata["convlower.stream"]), json.loads(metadata.get("convlower.io", "{}"))

    def to_lowered(name: str, array: np.ndarray) -> np.ndarray:
        return array.transpose(layouts[name]["perm"]).reshape(layouts[name]["shape"]) if name in layouts else array

    def to_source(name: str, array: np.ndarray) -> np.ndarray:
        if name not in layouts:
            return array
        shape, perm = layouts[name]["source_shape"], layouts[name]["perm"]
        return array.reshape([shape[axis] for axis in perm]).transpose(np.argsort(perm))

    declared = {each.name: each.shape for each in session.get_inputs()}
    for name, each in stream["inputs"].items():
        if name not in sequences:
            raise ValueError(f"{name} is missing")
        shape, given = list(layouts[name]["source_shape"] if name in layouts else declared[name]), sequences[name].shape
        shape[each["axis"]] = "any"
        if len(given) != len(shape) or any(isinstance(a, int) and a != b for a, b in zip(shape, given, strict=True)):
            raise ValueError(f"{name} must have shape {shape}, not {list(given)}")

    # States and flags start as zeros, or as their zero points.
    feed = {name: to_lowered(name, array) for name, array in sequences.items() if name not in stream["inputs"]}
    own = {*stream["ended"].values(), *(before for before, _ in stream["state"])}
    for each in session.get_inputs():
        if each.name in own:
            dtype = each.type.removeprefix("tensor(").removesuffix(")")
            zero = stream["zero_points"].get(each.name, 0)
            feed[each.name] = np.full(each.shape, zero, "float32" if dtype == "float" else dtype)

    ends = {}  # Where each output's results stop, with its delay still in front of them.
    for name, rule in stream["lengths"].items():
        length = sequences[rule["input"]].shape[stream["inputs"][rule["input"]]["axis"]]
        for factor, extra, divisor in rule["steps"]:
            length = (factor * length + extra) // divisor
        ends[name] = stream["outputs"][name]["delay"] + length

    names, chunks = [each.name for each in session.get_outputs()], {name: [] for name in stream["outputs"]}
    for step in count():
        if all(step * each["chunk"] >= ends[name] for name, each in stream["outputs"].items()):
            break
        for name, each in stream["inputs"].items():
            # Past the end any finite numbers will do, as long as the flags say so.
            positions = step * each["chunk"] + np.arange(each["chunk"])
            feed[name] = to_lowered(name, sequences[name].take(positions, each["axis"], mode="clip"))
            if flags := stream["ended"].get(name):
                feed[flags].flat = positions >= sequences[name].shape[each["axis"]]
        results = dict(zip(names, session.run(names, feed), strict=True))
        feed |= {before: results[after] for before, after in stream["state"]}
        for name in chunks:
            chunks[name].append(to_source(name, results[name]))

    return {
        name: np.concatenate(chunks[name], each["axis"]).take(range(each["delay"], ends[name]), each["axis"])
        for name, each in stream["outputs"].items()
    }


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    model, inputs, outputs = sys.argv[1:]
    try:
        np.savez(outputs, **run(onnxruntime.InferenceSession(model), dict(np.load(inputs))))
    except (ValueError, InvalidArgument) as error:
        sys.exit(f"{error}\n{inputs} must hold one sequence, in the source's shapes and types.")

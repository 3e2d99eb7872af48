"""Run a lowered model on arrays in the source model's shapes. It needs numpy and onnxruntime, and not convlower.

python examples/host.py LOWERED.onnx INPUTS.npz OUTPUTS.npz
"""

import json
import sys

import numpy as np
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument


def run(session: onnxruntime.InferenceSession, inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    # Only inputs and outputs that changed shape are in the record, and a model with none has no record.
    layouts = json.loads(session.get_modelmeta().custom_metadata_map.get("convlower.io", "{}"))

    def to_lowered(name: str, array: np.ndarray) -> np.ndarray:
        if name not in layouts:
            return array
        if list(array.shape) != layouts[name]["source_shape"]:
            raise ValueError(f"{name} must have shape {layouts[name]['source_shape']}, not {list(array.shape)}")
        return array.transpose(layouts[name]["perm"]).reshape(layouts[name]["shape"])

    def to_source(name: str, array: np.ndarray) -> np.ndarray:
        if name not in layouts:
            return array
        shape, perm = layouts[name]["source_shape"], layouts[name]["perm"]
        return array.reshape([shape[axis] for axis in perm]).transpose(np.argsort(perm))

    names = [output.name for output in session.get_outputs()]
    results = session.run(names, {name: to_lowered(name, array) for name, array in inputs.items()})
    return {name: to_source(name, array) for name, array in zip(names, results, strict=True)}


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    model, inputs, outputs = sys.argv[1:]
    try:
        np.savez(outputs, **run(onnxruntime.InferenceSession(model), dict(np.load(inputs))))
    except (ValueError, InvalidArgument) as error:
        sys.exit(f"{error}\n{inputs} must hold one sample, in the source's shapes and types.")

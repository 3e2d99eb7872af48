"""Run the parts that `convlower compile --split DIR` wrote. It needs numpy and onnxruntime, and not convlower.

python examples/chain.py DIR INPUTS.npz OUTPUTS.npz
"""

import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument


def run(folder: Path, inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Inputs and outputs are in the source's shapes."""
    manifest = json.loads((folder / "manifest.json").read_bytes())
    layouts, tensors = manifest["io"], dict(inputs)
    for name in tensors.keys() & layouts.keys():
        if list(tensors[name].shape) != layouts[name]["source_shape"]:
            raise ValueError(f"{name} must have shape {layouts[name]['source_shape']}, not {list(tensors[name].shape)}")
        tensors[name] = tensors[name].transpose(layouts[name]["perm"]).reshape(layouts[name]["shape"])

    for part in manifest["parts"]:
        # On a board, a part whose `runs_on` is "npu" goes to the vendor's runtime instead.
        session = onnxruntime.InferenceSession(folder / part["file"])
        feed = {name: tensors[name] for name in part["inputs"] if name in tensors}  # The others have defaults.
        tensors.update(zip(part["outputs"], session.run(part["outputs"], feed), strict=True))

    outputs = {name: tensors[name] for name in manifest["outputs"]}
    for name in outputs.keys() & layouts.keys():
        shape, perm = layouts[name]["source_shape"], layouts[name]["perm"]
        outputs[name] = outputs[name].reshape([shape[axis] for axis in perm]).transpose(np.argsort(perm))
    return outputs


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    folder, inputs, outputs = sys.argv[1:]
    try:
        np.savez(outputs, **run(Path(folder), dict(np.load(inputs))))
    except (ValueError, InvalidArgument) as error:
        sys.exit(f"{error}\n{inputs} must hold one sample, in the source's shapes and types.")

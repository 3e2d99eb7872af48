"""What loading and storing through onnx-ir would cost: time and peak memory of a whole compile, each way.

    pip install onnx-ir
    python benchmarks/onnx_ir_storage.py MODEL.onnx ... [--target rk3588] [--repeats 3] [--large LAYERS]

`--large` adds the model of large_model.py, for `npu`, saved with a data file. Figures are medians. POSIX only.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from speed import measure


def load_through_onnx_ir(path):
    import onnx_ir

    from convlower.onnx_io import validation
    from convlower.onnx_io.stored import StoredModel

    model = onnx_ir.load(path)
    arrays = {name: value.const_value.numpy() for name, value in model.graph.initializers.items()}
    model.graph.initializers.clear()
    stored = StoredModel(onnx_ir.to_proto(model))
    validation.check_text(stored.skeleton)
    for name, array in arrays.items():
        stored.add_initializer(name, array)
    return stored.checked()


def save_through_onnx_ir(stored, path, external_data):
    import onnx_ir

    model = onnx_ir.from_proto(stored.skeleton)
    for name, value in model.graph.initializers.items():
        if name in stored.weights:
            value.const_value = onnx_ir.Tensor(stored.weights[name], name=name)
    onnx_ir.save(model, path, external_data=f"{Path(path).name}.data" if external_data else None)


def compile_once(way, source, target, output):
    import convlower

    external_data = Path(source).with_suffix(".data").exists()
    if way == "onnx-ir":
        result = convlower.compile(load_through_onnx_ir(source), target)
        save_through_onnx_ir(result._stored, output, external_data)
    else:
        convlower.compile(source, target).save(output, external_data=external_data)


def row(model, target, repeats):
    def run(way):
        with tempfile.TemporaryDirectory() as folder:
            return measure(["python", __file__, "--once", way, model, target, Path(folder, "out.onnx")])

    runs = [(*run("onnx-ir"), *run("own")) for _ in range(repeats)]
    seconds, memory, own_seconds, own_memory = map(median, zip(*runs, strict=True))
    times = f"{seconds / own_seconds:.2f}x ({seconds:.1f} / {own_seconds:.1f} s)"
    return f"| {model.stem} | {times} | {memory / own_memory:.2f}x ({memory:.0f} / {own_memory:.0f} MB) |"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", type=Path)
    parser.add_argument("--target", default="rk3588")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--large", type=int, metavar="LAYERS")
    parser.add_argument("--once", nargs=4, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.once:
        return compile_once(*args.once)
    print("| Network | Time, onnx-ir over convlower's own | Peak memory |\n|---|---|---|")
    for model in args.models:
        print(row(model, args.target, args.repeats), flush=True)
    if args.large:
        with tempfile.TemporaryDirectory() as folder:
            # In a process of its own, since a child's peak memory starts from its parent's size.
            build = f"import large_model as m; m.build(m.Path({folder!r}), {args.large})"
            subprocess.run([sys.executable, "-c", build], cwd=Path(__file__).parent, check=True)
            print(row(Path(folder, "large.onnx"), "npu", args.repeats))
    return None


if __name__ == "__main__":
    main()

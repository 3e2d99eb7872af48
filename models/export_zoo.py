"""Export real networks, built by their makers' packages, to ONNX with seeded weights.

    python models/export_zoo.py OUT_DIR [NAME ...]
    python models/export_zoo.py --list

Only resnet18* and piper_ljspeech have trained weights (downloaded from Hugging Face).
"""

from __future__ import annotations

import argparse
import shutil
import tempfile
import time
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
import torch
from torch import Tensor, nn
from torch.nn.utils import prune

try:
    import torchvision.models as tv
except RuntimeError as error:
    # torchvision's compiled detection ops do not load beside a CPU-only torch. No model here
    # calls them, so their two schemas are all the import needs.
    if "torchvision::nms" not in str(error):
        raise
    for op in ("nms", "qnms"):
        torch.library.define(f"torchvision::{op}", "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor")
    import torchvision.models as tv

import timm
from huggingface_hub import hf_hub_download
from monai.networks import nets
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16
from pytorchvideo.models import slowfast, x3d

Shape = tuple[int, ...]
Recipe = Callable[[Path], str]  # Writes one model, runs it in onnxruntime, returns a note.


def run(path: Path, feed: Mapping[str, Any]) -> Any:
    """Return the model's first output from onnxruntime, which must be finite."""
    output = ort.InferenceSession(path, providers=["CPUExecutionProvider"]).run(None, dict(feed))[0]
    if not np.isfinite(output).all():
        raise ValueError(f"{path.name}: output is not finite")
    return output


def compare(got: Any, want: Any) -> str:
    peak = np.abs(want).max()
    return f"max|y| {peak:.3g}, max error / max|y| {np.abs(got - want).max() / peak:.1e}"


def randomise(model: nn.Module, shapes: tuple[Shape, ...]) -> None:
    """Make every layer matter: no constant parameter is left, and BatchNorm fits its input."""
    for module in model.modules():
        for name, p in module.named_parameters(recurse=False):
            if name == "weight" and p.ndim > 1:
                nn.init.kaiming_normal_(p, nonlinearity="linear")
            elif name in ("bias", "beta"):
                p.normal_(0, 0.1)
            elif p.min() == p.max():  # Norm gains are 1; last-BN gamma, layer scale, PReLU slope less.
                p.uniform_(*((0.7, 1.3) if p.max() == 1 else (0.1, 0.4)))

    def fit(bn: Any, args: tuple[Tensor, ...]) -> None:
        var, mean = torch.var_mean(args[0].transpose(0, 1).flatten(1), dim=1)
        bn.running_mean.copy_(mean + 0.1 * var.sqrt() * torch.randn_like(mean))
        bn.running_var.copy_((var + 0.05) * torch.empty_like(var).uniform_(0.8, 1.25))

    norms = (m for m in model.modules() if isinstance(m, nn.modules.batchnorm._BatchNorm))
    hooks = [m.register_forward_pre_hook(fit) for m in norms]
    model(*(torch.randn(2, *shape[1:]) for shape in shapes))
    for hook in hooks:
        hook.remove()


@dataclass(frozen=True)
class Export:
    """A torch model. With `opset` it goes through the legacy exporter, without through dynamo."""

    build: Callable[[], nn.Module]
    shape: Shape
    opset: int | None = None
    dynamic_batch: bool = False
    trained: bool = False
    second_shape: Shape | None = None

    @torch.no_grad()
    def __call__(self, path: Path) -> str:
        shapes = (self.shape, self.second_shape) if self.second_shape else (self.shape,)
        torch.manual_seed(zlib.crc32(repr(shapes).encode()))
        model = self.build().eval()
        if not self.trained:
            randomise(model, shapes)
        inputs = tuple(torch.randn(2 if self.dynamic_batch else 1, *shape[1:]) for shape in shapes)
        names = ["input", "input2"][: len(inputs)]
        options: dict[str, Any] = {"dynamo": self.opset is None, "opset_version": self.opset}
        if self.dynamic_batch and self.opset is None:
            options["dynamic_shapes"] = [{0: "batch"} for _ in inputs]
        elif self.dynamic_batch:
            options["dynamic_axes"] = {name: {0: "batch"} for name in [*names, "output"]}
        torch.onnx.export(
            model, inputs, path, input_names=names, output_names=["output"],
            external_data=False, verbose=False, **options,
        )  # fmt: skip
        return compare(run(path, {n: x.numpy() for n, x in zip(names, inputs, strict=True)}), model(*inputs).numpy())


class Call(nn.Module):
    """Give a model that takes a list or returns a dict a tensors-in, tensor-out signature."""

    def __init__(self, model: nn.Module, call: Callable[..., Tensor]) -> None:
        super().__init__()
        self.model, self.call = model, call

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.call(self.model, *inputs)


def converted(source: Export, convert: Callable[[Path, Path, Shape], None]) -> Recipe:
    """A lower-precision copy of `source`, compared with the float32 original."""

    def recipe(path: Path) -> str:
        original = path.with_suffix(".fp32.onnx")
        source(original)
        convert(original, path, source.shape)
        feed = {"input": torch.randn(source.shape).numpy()}
        return compare(run(path, feed), run(original, feed))

    return recipe


def published(source: Export) -> Recipe:
    """`source` without the exporter's annotations, whose stack traces hold the paths of the machine that ran it."""

    def recipe(path: Path) -> str:
        note = source(path)
        model = onnx.load(path)
        graph = model.graph
        for part in (model, graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
            part.ClearField("doc_string")
            part.ClearField("metadata_props")
        onnx.checker.check_model(model, full_check=True)
        onnx.save(model, path)
        return note

    return recipe


def to_qdq(source: Path, target: Path, shape: Shape) -> None:
    feeds = ({"input": torch.randn(shape).numpy()} for _ in range(4))

    class Noise(quantization.CalibrationDataReader):
        def get_next(self) -> Any:
            return next(feeds, None)

    quantization.quantize_static(source, target, Noise(), quantization.QuantFormat.QDQ, per_channel=True)


def to_fp16(source: Path, target: Path, shape: Shape) -> None:
    """The converter leaves nodes unsorted, which onnx.checker rejects. Kept: users have such files."""
    onnx.save(convert_float_to_float16(onnx.load(source), keep_io_types=True), target)


def resnet18(pruner: Callable[[nn.Module, str], object] | None = None) -> nn.Module:
    model: nn.Module = timm.create_model("resnet18.a1_in1k", pretrained=True)
    for module in model.modules():
        if pruner and isinstance(module, nn.Conv2d):
            pruner(module, "weight")
            prune.remove(module, "weight")
    return model


def slowfast_r50() -> nn.Module:
    model = slowfast.create_slowfast(head_pool_kernel_sizes=((4, 3, 3), (16, 3, 3)))
    return Call(model, lambda m, slow, fast: m([slow, fast]))


def deeplabv3() -> nn.Module:
    model = tv.segmentation.deeplabv3_mobilenet_v3_large(weights_backbone=None)
    return Call(model, lambda m, x: m(x)["out"])


def piper(path: Path) -> str:
    """The publisher's own ONNX file (VITS text to speech), unchanged."""
    shutil.copyfile(
        hf_hub_download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"), path
    )
    scales = np.array([0, 1, 0], np.float32)  # Noise off, so that two runs agree.
    audio = run(path, {"input": np.arange(1, 41)[None], "input_lengths": np.array([40]), "scales": scales})
    return f"{audio.size} samples"


def from_timm(name: str) -> Callable[[], nn.Module]:
    return partial(timm.create_model, name)


IMAGE, CLIP, VOLUME = (1, 3, 224, 224), (1, 3, 8, 64, 64), (1, 1, 32, 32, 32)
R3D = Export(tv.video.r3d_18, (1, 3, 16, 112, 112), opset=17)
RESNET = Export(resnet18, IMAGE, opset=13, trained=True)
UNET = partial(nets.UNet, 3, 1, 2, channels=(16, 32, 64, 128), strides=(2, 2, 2), num_res_units=2)
SMALL_UNET = partial(UNET, channels=(8, 16, 32, 64))
X3D_XS = partial(x3d.create_x3d, input_clip_length=4, input_crop_size=160, head_activation=None)
X3D = Export(X3D_XS, (1, 3, 4, 160, 160), opset=13)

MODELS: dict[str, Recipe] = {
    "unet3d_small": published(Export(SMALL_UNET, VOLUME)),
    "r3d_18": R3D,
    "x3d_xs": X3D,
    "unet3d": Export(UNET, VOLUME, opset=17),
    "convnext_atto": Export(from_timm("convnext_atto"), IMAGE),
    "mobilenetv2": Export(from_timm("mobilenetv2_100"), IMAGE, opset=11, dynamic_batch=True),
    "segresnet": Export(nets.SegResNet, VOLUME, opset=17),
    "segresnet_dynamo": Export(nets.SegResNet, VOLUME, dynamic_batch=True),
    "unet3d_dynamo": Export(UNET, VOLUME, dynamic_batch=True),
    "x3d_xs_dynamo": Export(X3D_XS, (1, 3, 4, 160, 160)),
    "r2plus1d_18": Export(tv.video.r2plus1d_18, CLIP, dynamic_batch=True),
    "mc3_18": Export(tv.video.mc3_18, CLIP, opset=11, dynamic_batch=True),
    "s3d": Export(tv.video.s3d, (1, 3, 16, 224, 224)),
    "slowfast_r50": Export(slowfast_r50, (1, 3, 4, 96, 96), opset=17, second_shape=(1, 3, 16, 96, 96)),
    "resnet18": RESNET,
    "mobilenetv3": Export(from_timm("mobilenetv3_large_100"), IMAGE),
    "inception_next_atto": Export(from_timm("inception_next_atto"), IMAGE, opset=17),
    "fastvit_t8": Export(from_timm("fastvit_t8"), IMAGE, opset=13),
    "vit_tiny": Export(from_timm("vit_tiny_patch16_224"), IMAGE, dynamic_batch=True),
    "alexnet": Export(partial(tv.alexnet, num_classes=10), IMAGE, opset=11),
    "deeplabv3": Export(deeplabv3, (1, 3, 608, 608), opset=13),  # Smaller, and dilation 36 reads only padding.
    "piper_ljspeech": piper,
    "r3d_18_qdq": converted(R3D, to_qdq),
    "r3d_18_fp16": converted(R3D, to_fp16),
    "x3d_xs_qdq": converted(X3D, to_qdq),
    "resnet18_qdq": converted(RESNET, to_qdq),
    "resnet18_pruned80": Export(
        partial(resnet18, partial(prune.l1_unstructured, amount=0.8)), IMAGE, opset=13, trained=True
    ),
    "resnet18_chpruned50": Export(
        partial(resnet18, partial(prune.ln_structured, amount=0.5, n=2, dim=0)), IMAGE, opset=13, trained=True
    ),
}


def main(models: Mapping[str, Recipe]) -> None:
    parser = argparse.ArgumentParser(description="Export real networks to ONNX.")
    parser.add_argument("out_dir", type=Path, nargs="?")
    parser.add_argument("names", nargs="*", help="default: all")
    parser.add_argument("--list", action="store_true", help="print the model names")
    args = parser.parse_args()
    if args.list:
        print("\n".join(models))
        return
    if args.out_dir is None:
        parser.error("OUT_DIR is required")
    if unknown := [name for name in args.names if name not in models]:
        parser.error(f"unknown model {', '.join(unknown)}; see --list")
    args.out_dir.mkdir(parents=True, exist_ok=True)
    for name in args.names or models:
        start = time.perf_counter()
        with tempfile.TemporaryDirectory(dir=args.out_dir) as scratch:  # Only checked files appear.
            path = Path(scratch, f"{name}.onnx")
            note = models[name](path)
            path.replace(args.out_dir / path.name)
        print(f"{name}: {time.perf_counter() - start:.1f} s, {note}", flush=True)


if __name__ == "__main__":
    main(MODELS)

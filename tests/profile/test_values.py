"""What each spelling means, and what is said of those that are refused."""

from operator import attrgetter
from pathlib import Path

import pytest
from pydantic import ValidationError

from convlower.profile import Limit, OpLimits, Target, WindowRule, load_target

FORMAT_1 = Path(__file__).with_name("format_1.yaml")


@pytest.mark.parametrize(
    ("text", "key", "expected"),
    [
        ("opset: [13, 11, 13]", "opset", Limit((11, 13))),
        ("opset: {min: 11}", "opset", Limit(min=11)),
        ("opset: any", "opset", Limit()),
        ("conv: {pad: [0]}", "conv", (WindowRule(pad=Limit((0,))),)),
        ("conv: [{}, {kernel: [3]}]", "conv", (WindowRule(), WindowRule(kernel=Limit((3,))))),
        ("conv: false", "conv", ()),
        ("conv: []", "conv", ()),
        ("conv3d: true", "conv3d", (WindowRule(),)),
        ("average_pool: no", "average_pool", ()),
        ("format: 1", "average_pool", None),
        ("ops: {Relu: true, Gelu: False}", "ops", {"Relu": OpLimits(), "Gelu": False}),
        ("ops: {Slice: {step: {min: -2}}}", "ops", {"Slice": OpLimits(step=Limit(min=-2))}),
        ("ops: {Concat: {axis: [-3, 1, -1]}}", "ops", {"Concat": OpLimits(axis=Limit((1, 3)))}),
        ("memory: {input_bytes: 512 KiB}", "memory.input_bytes", 524288),
        ("memory: {input_bytes: 1.5MiB}", "memory.input_bytes", 1572864),
        ("memory: {input_bytes: 64 B}", "memory.input_bytes", 64),
        ("memory: {input_bytes: 0x1B}", "memory.input_bytes", 27),
        ("memory: {input_bytes: 65_536}", "memory.input_bytes", 65536),
        ("memory: {bytes_per_cycle: 1e3}", "memory.bytes_per_cycle", 1000.0),
        ("ops: {com.microsoft::FusedConv: true}", "ops", {"com.microsoft::FusedConv": OpLimits()}),
        ("ops:\n  my.chip::Tile: {host: true}", "ops", {"my.chip::Tile": OpLimits(host=True)}),
        ("{}", "float_type", "float32"),
        ("extends: rk3588", "float_type", "float16"),
        ("{}", "node_price", 64_000),
        ("array: {input_lanes: 4, output_lanes: 4}", "node_price", 1000),
        ("cost: {node_penalty: 0}", "node_price", 0),
        ("cost: {node_penalty: 7}", "node_price", 7),
        ("name: no", "name", "no"),
        ("name: 010", "name", "010"),
        ("name: 'null'", "name", "null"),
        ("sdk_version: 2.10", "sdk_version", "2.10"),
        ("sdk_version: 2024-01-31", "sdk_version", "2024-01-31"),
        ("{}", "name", "device"),
    ],
)
def test_meaning(load, text, key, expected):
    assert attrgetter(key)(load(text)) == expected


@pytest.mark.parametrize(
    ("text", "key", "advice"),
    [
        ("conv: {kernel: 3}", "conv.kernel", "write [3] for only that, or {max: 3} for at most"),
        ("conv: {kernel: 3x3}", "conv.kernel", "a list such as [1, 3]"),
        ("conv: {kernel: true}", "conv.kernel", "a list such as [1, 3]"),
        ("conv: {kernel: []}", "conv.kernel", "allows nothing"),
        ("conv: {kernel: {min: 5, max: 3}}", "conv.kernel", "min 5 is above max 3"),
        ("conv: {kernel: {maxx: 3}}", "conv.kernel.maxx", "did you mean 'max'?"),
        ("conv: {kernel: {min: -1}}", "conv.kernel.min", "negative"),
        ("conv: {pad: [-1]}", "conv.pad", "at least 0"),
        ("conv: {stride: [0, 1]}", "conv.stride", "at least 1"),
        ("conv: {kernel: [true]}", "conv.kernel", "whole number"),
        ("conv: {kernel: [3.0]}", "conv.kernel", "whole number"),
        ("conv: {kernel: [[3, 3]]}", "conv.kernel", "not a list"),
        ("conv: {kernel: {max: 010}}", "conv.kernel.max", "octal"),
        ("conv: {kernel: {max: 1e6}}", "conv.kernel.max", "plain digits"),
        ("conv: {kernel: {max: 1:30}}", "conv.kernel.max", "plain digits"),
        ("conv: {kernel: {max: 99999999999999999999}}", "conv.kernel.max", "too large"),
        ("conv: {in_channels: [1,024]}", "conv.in_channels", "leading zero"),
        ("conv: [{}, {kernal: [3]}]", "conv[1].kernal", "did you mean 'kernel'?"),
        ("conv: {require: [square]}", "conv.require[0]", "did you mean 'square_kernel'?"),
        ("conv: {require: square_kernel}", "conv.require", "expected a list"),
        ("conv: {products: [{of: [kernel_h]}]}", "conv.products[0]", "'max' is missing"),
        ("conv: {products: [{of: [], max: 1}]}", "conv.products[0].of", "must not be empty"),
        ("conv: 3", "conv", "true or false"),
        ("conv:", "conv", "has no value"),
        ("conv: {kernel: ~}", "conv.kernel", "has no value"),
        ("array: null", "array", "has no value"),
        ("array: {input_lanes: 8}", "array", "'output_lanes' is missing"),
        ("array: {input_lanes: 0, output_lanes: 8}", "array.input_lanes", "greater than or equal to 1"),
        ("tensor: [4]", "tensor", "expected a mapping"),
        ("extend: npu", "extend", "did you mean 'extends'?"),
        ("name: ''", "name", "must not be empty"),
        ("name: [a]", "name", "expected text"),
        ("other_ops: 1", "other_ops", "true, false, host, unknown"),
        ("dtypes: [fp16]", "dtypes[0]", "float16"),
        ("weights: {format: zero-run}", "weights.format", "did you mean 'zero_run'?"),
        ("ops: {slice: false}", "ops.slice", "did you mean 'Slice'?"),
        ("ops: {ai.onnx::Relu: true}", "ops.ai.onnx::Relu", "write 'Relu'"),
        ("ops: {'a::b::C': true}", "ops.'a::b::C'", "a domain and an operator"),
        ("ops: {my.chip::Slice: {step: [1]}}", "ops.my.chip::Slice.step", "only to Slice"),
        ("float_type: fp16", "float_type", "float16"),
        ("ops: {Relu: maybe}", "ops.Relu", "true, false, host, unknown or a mapping"),
        ("ops: {Slice: {steps: [1]}}", "ops.Slice.steps", "did you mean 'step'?"),
        ("ops: {Concat: {step: [1]}}", "ops.Concat.step", "only to Slice"),
        ("ops: {Split: {axis: [1]}}", "ops.Split.axis", "only to Concat"),
        ("ops: {Concat: {axis: [4]}}", "ops.Concat.axis", "-4 to 3"),
        ("ops: {Concat: {axis: {min: -3}}}", "ops.Concat.axis", "use a list"),
        ("ops: {Resize: {modes: [bilinear]}}", "ops.Resize.modes", "did you mean 'linear'?"),
        ("memory: {input_bytes: 512 KB}", "memory.input_bytes", "'512 KiB' for powers of 1024, or 512000"),
        ("memory: {input_bytes: 2M}", "memory.input_bytes", "'2 MiB' for powers of 1024, or 2000000"),
        ("memory: {input_bytes: 0.3 KiB}", "memory.input_bytes", "whole number of bytes"),
        ("memory: {input_bytes: big}", "memory.input_bytes", "a size such as"),
        ("memory: {bytes_per_cycle: 0}", "memory.bytes_per_cycle", "greater than 0"),
        ("memory: {bytes_per_cycle: nan}", "memory.bytes_per_cycle", "out of range"),
        ("format: 2\nfuture_key: 1", "format", "upgrade"),
        ("format: one", "format", "expected 1"),
    ],
)
def test_refusal_names_file_line_key_and_remedy(refusal, text, key, advice):
    message = refusal(f"# A comment.\n{text}\n")
    assert message.startswith(f"device.yaml, line 2: {key}: ")
    assert advice in message


def test_the_line_is_that_of_the_faulty_key(refusal):
    message = refusal("conv:\n  - kernel: [1]\n  - kernel: [3]\n    stride:\n      max: two\n")
    assert message.startswith("device.yaml, line 5: conv[1].stride.max: ")


@pytest.mark.parametrize("text", ['"\\e[2J": 1', 'opset: "\\e[2J"', 'extends: "\\e[2J.yaml"', 'ops: {"\\e[2J": true}'])
def test_control_characters_do_not_reach_the_terminal(refusal, text):
    assert refusal(text).isprintable()


@pytest.mark.parametrize("kernel", [3, [True], [3.0], {"max": 2.5}, Limit((0,))])
def test_values_from_python_are_checked_too(kernel):
    with pytest.raises(ValidationError):
        WindowRule(kernel=kernel)


@pytest.mark.parametrize(
    ("name", "file_name"),
    [("ethos-u55", "ethos-u55"), ("../My NPU: v2", "My-NPU-v2"), ("..", "target"), ("x" * 300, "x" * 48)],
)
def test_file_name(name, file_name):
    assert Target(name=name).file_name == file_name


def test_format_1_loads():
    target = load_target(FORMAT_1)
    assert (target.sdk_version, target.memory.input_bytes, target.cost.node_cycles) == ("2.10", 1572864, 100)
    assert [rule.kernel for rule in target.conv] == [Limit(max=7), Limit((1,))]
    assert target.conv[1].products[0].channel_step == 16


@pytest.mark.filterwarnings("error")
def test_a_dumped_target_loads_the_same(load):
    target = load_target(FORMAT_1)
    assert load(target.model_dump_json(exclude_none=True)) == target

format: 1
name: nvdla-large
description: NVDLA v1, large configuration, at int8
evidence: documents
sdk_version: nvdla/sw at 79538ba
sources:
  - nvdla/doc at 31f5740, doc/hw/v2/scalability.rst, doc/hw/v1/ias/unit_description.rst and doc/hw/format.rst
  - nvdla/sw at 79538ba, kmd/firmware/include/opendla_initial.h, kmd/firmware/pdp.c and CompilerFeatures.md
  - the same, umd/core/src/compiler/caffe/CaffeParser.cpp and umd/core/src/compiler/include/priv/EngineAST.h

# That compiler reads Caffe only, so an ONNX model needs a converter or another compiler. Its layers have their ONNX
# names here.
# Sizes, kernels, strides, dilations and pads are derived from the widths of the registers that hold them.
# The device computes in int8, int16 and float16. `dtypes` is left out because float models are quantized later.
# Not expressible: the mode that fills more lanes in a network's first layer.
tensor:
  rank: {max: 4}
  batch: {max: 32}
  channels: {max: 8192}
  height: {max: 8192}
  width: {max: 8192}
  symbolic_inputs: false  # a Caffe network has none

conv:
  kernel: {max: 32}
  stride: {max: 8}
  dilation: {max: 32}
  pad_begin: {max: 31}
  pad_end: {max: 63}
  groups: [1]                   # its compiler takes groups in float16 only
  require: [pad_within_kernel]  # the nearest to the documented "no pad above the kernel's size"

conv_transpose:
  stride: {max: 32}
  pad: [0]
  # Unknown; safe choices.
  kernel: {max: 32}
  dilation: [1]
  groups: [1]

pool:
  kernel: {max: 8}
  stride: {max: 8}  # the firmware's check; the register holds 16
  pad: {max: 7}
  dilation: [1]

# Nothing falls back to the CPU. Sigmoid, Tanh, LRN, Max and Min are for float16 only, and the hardware has no Sub.
other_ops: false
ops:
  AveragePool: {legal_if: [{count_include_pad: [1]}, {pads: [0]}]}
  GlobalAveragePool: &global {legal_if: &plane {"input.shape[2]": {max: 8}, "input.shape[3]": {max: 8}}}
  GlobalMaxPool: *global
  ReduceMean: {legal_if: {<<: *plane, input.rank: [4], axes: [2, 3]}}
  Gemm: &product {legal_if: {"input[1].constant": true}}
  MatMul: *product
  Add: true
  BatchNormalization: true
  Concat: {npu_if: {axes: [1]}}
  Mul: true
  Relu: true
  Softmax: host
  Sum: true

  # The compiler has no layer for these. Whether the hardware's addressing can do them is up to the converter.
  Slice: {unknown: true, step: [1]}
  Pad: unknown
  Reshape: unknown
  Split: unknown
  Squeeze: unknown
  Transpose: unknown
  Unsqueeze: unknown

  # Folded away, or part of the quantization
  DequantizeLinear: true
  Dropout: true
  Flatten: true
  Identity: true
  QuantizeLinear: true

# Inputs and weights share one buffer of this size. Each is held to the whole of it, as their sum is not expressible.
memory: {input_bytes: 512 KiB, weight_bytes: 512 KiB}
array: {input_lanes: 64, output_lanes: 32}
weights: {format: bitmask}  # the device's own layout adds group sizes and alignment

# The bandwidth is unknown, so moving data costs no cycles here. The penalty is chosen, not measured: it keeps rewrites
# from spending thousands of nodes on a small gain. No vendor has confirmed the cycles, so the error is chosen too.
cost: {error: 1, node_penalty: 2000}

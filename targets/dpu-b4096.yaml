format: 1
name: dpu-b4096
description: AMD Vitis AI DPUCZDX8G, B4096
evidence: documents
sdk_version: Vitis AI 2.5
sources:
  - AMD UG1414 v2.5, Currently Supported Operators
  - AMD UG1414 v2.0, the beginnings of Operators Supported by PyTorch and by TensorFlow
  - Xilinx/Vitis-AI at c5d2bd4, src/vai_runtime/target_factory/targets/DPUCZDX8G_ISA1_B4096.prototxt
  - AMD PG338 v4.0, Features

# Vitis AI 2.5 reads PyTorch and TensorFlow models. Their operators have their ONNX names here.
# The device computes in int8. `dtypes` is left out because Vitis AI quantizes float models itself.
# Unknown, and so left out: the opset, symbolic sizes and the weight format.
# Not expressible: the separate 32 KiB buffers for depthwise weights and for biases.
tensor:
  rank: {max: 4}
  batch: [1]  # unknown; a safe choice

conv:
  kernel: {max: 16}
  stride: {max: 8}
  groups: [1]
  out_channels: {max: 4096}
  products:
    - {of: [kernel_h, kernel_w, in_channels], channel_step: 16, max: 2048}
    - {of: [dilation_h, in_channels], max: 4096}
    - {of: [dilation_w, in_channels], max: 4096}
  require: [pad_within_kernel]

# One engine runs depthwise convolutions and pools.
depthwise: &engine
  kernel: {max: 256}
  stride: {max: 256}
  dilation: [1]  # unknown; a safe choice
  pad_begin: {max: 15}
  pad_end: {max: 255}
pool: *engine

conv_transpose: false  # it exists, with unknown limits; a safe choice

# The compiler assigns the rest to the CPU, where the application may have to supply the code.
other_ops: host
ops:
  # These become a Conv or a pool, or a part of one.
  Gemm: &product {npu_if: {"input[1].constant": true, "input[1].rank": [2], "output.shape[-1]": {max: 4096}}}
  MatMul: *product
  BatchNormalization: true
  GlobalAveragePool: &global {npu_if: &plane {"input.shape[2]": {max: 256}, "input.shape[3]": {max: 256}}}
  GlobalMaxPool: *global
  ReduceMean: {npu_if: {<<: *plane, input.rank: [4], axes: [2, 3]}}
  Pad: {npu_if: {mode: [constant], value: [0], axes: [2, 3]}}

  # The elementwise engine adds and multiplies, and no more.
  Add: true
  Mul: true
  Sum: true
  Concat: true

  Clip: {npu_if: {min: [0], max: [6, inf]}}
  HardSigmoid: {npu_if: {alpha: {min: 0.1666, max: 0.1667}, beta: [0.5]}}  # PyTorch's
  HardSwish: true
  LeakyRelu: true
  PRelu: true
  Relu: true
  Dropout: true  # removed

  # The sources do not say in which cases the DPU does these.
  Slice: {unknown: true, step: [1]}
  ArgMax: unknown
  DepthToSpace: unknown
  Flatten: unknown
  ReduceMax: unknown
  Reshape: unknown
  Resize: unknown
  SpaceToDepth: unknown
  Split: unknown
  Squeeze: unknown
  Transpose: unknown
  Unsqueeze: unknown

  If: unknown
  Loop: unknown
  Scan: unknown

# Derived from the banks' sizes, at one byte an element.
memory: {input_bytes: 512 KiB, weight_bytes: 512 KiB}

# It also works on 8 pixels at once (4 in a depthwise Conv), which is not expressible.
array: {input_lanes: 16, output_lanes: 16, depthwise: channels}

# The bandwidth is unknown, so moving data costs no cycles here. The penalty is chosen, not measured: it keeps rewrites
# from spending thousands of nodes on a small gain. No vendor has confirmed the cycles, so the error is chosen too.
cost: {error: 1, node_penalty: 2000, single_sums: true}

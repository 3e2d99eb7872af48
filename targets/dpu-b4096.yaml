format: 1
name: dpu-b4096
description: AMD Vitis AI DPUCZDX8G, B4096
evidence: documents
sdk_version: Vitis AI 2.5
sources:
  - AMD UG1414 v2.5, Currently Supported Operators
  - Xilinx/Vitis-AI at c5d2bd4, src/vai_runtime/target_factory/targets/DPUCZDX8G_ISA1_B4096.prototxt
  - AMD PG338 v4.0, Features

# The device computes in int8. `dtypes` is left out because Vitis AI quantizes float models itself.
# Unknown, and so left out: the opset and the weight format.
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

ops:
  Slice: {step: [1]}  # unknown; a safe choice

# Derived from the banks' sizes, at one byte an element.
memory: {input_bytes: 512 KiB, weight_bytes: 512 KiB}

# It also works on 8 pixels at once (4 in a depthwise Conv), which is not expressible.
array: {input_lanes: 16, output_lanes: 16, depthwise: channels}

# The bandwidth is unknown, so moving data costs no cycles here. The penalty is chosen, not measured: it keeps rewrites
# from spending thousands of nodes on a small gain.
cost: {node_penalty: 2000, single_sums: true}

format: 1
name: rk3566
description: Rockchip RK3566 and RK3568
evidence: documents
sdk_version: rknn-toolkit2 2.3.2
sources:
  - airockchip/rknn-toolkit2 at 59a913d, doc/05_RKNN_Compiler_Support_Operator_List_V2.3.2.pdf, pages 14-34
  - airockchip/rknn-toolkit2 at 59a913d, doc/RKNNToolKit2_OP_Support-2.3.2.md and CHANGELOG.md

# The device computes in int8 and float16. `dtypes` is left out because the toolkit converts float models itself.
# Unknown, and so left out: a limit on a Conv's channels, the multiplier array, buffers and the weight format.
# Not expressible: further limits on a network's first layer.
opset: {min: 12, max: 19}
float_type: float16  # what the toolkit builds unless it is asked to quantize
tensor:
  rank: {max: 4}
  batch: [1]  # unknown; a safe choice

# The width is limited only where the kernel has more than one row. Groups have no documented bound, so a
# depthwise Conv too large for `depthwise` still passes here as a grouped one.
conv:
  - &conv {kernel: {max: 31}, stride: {max: 7}, dilation: {max: 31}, pad: {max: 15}, input_w: {max: 16382}}
  - {<<: *conv, kernel_h: [1], input_w: any}
depthwise: {kernel: {max: 8}, stride: {max: 7}, dilation: {max: 32}, pad: {max: 15}}

# Dilation needs a 1x1 kernel, on which it has no effect. Not expressible: depthwise is allowed too.
conv_transpose:
  kernel: {max: 31}
  stride: [1, 2, 4, 8]
  dilation: [1]
  groups: [1]
  pad: {max: 15}
  require: [pad_within_kernel]  # documented for the top and left only

pool:
  kernel: {max: 7}
  stride: {max: 8}
  dilation: [1]  # unknown; a safe choice
  pad: {max: 7}
  in_channels: {max: 8192}
  input_h: {max: 8192}
  input_w: {max: 8192}
  require: [no_ceil_mode]

# Known for the RK3588, and a safe choice here.
ops:
  Slice: {step: [1]}
  Pad: {modes: [constant, reflect], axis: [2, 3]}
  SpaceToDepth: {host: true}

# With no array to count cycles on, the penalty keeps rewrites from spending many nodes to save a few multiplications.
# It is chosen, not measured.
cost: {node_penalty: 1000000}

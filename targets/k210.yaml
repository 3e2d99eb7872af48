format: 1
name: k210
description: Kendryte K210
evidence: documents
sdk_version: nncase 1.9.0
sources:
  - kendryte/nncase at v1.9.0, docs/FAQ_EN.md

# These are the layers that run wholly on the accelerator. nncase takes others, and runs them in part on the CPU.
# `dtypes` is left out because nncase quantizes float models itself.
# Unknown, and so left out: the opset, the multiplier array and the weight format.
# Not expressible: 2 MB for a layer's input and output together, and 6 MB for all weights.
tensor:
  rank: {max: 4}
  batch: [1]  # unknown; a safe choice

conv: &conv
  kernel: [1, 3]
  stride: [1, 2]
  dilation: [1]
  groups: [1]
  in_channels: {max: 1024}
  out_channels: {max: 1024}
  input_h: {max: 240}
  input_w: {max: 320}
  output_h: {min: 4}
  output_w: {min: 4}
  require: [square_kernel, equal_strides, size_keeping_pads]
depthwise: {<<: *conv, groups: any}
conv_transpose: false

# Only the kernels are documented. The rest is a safe choice.
pool:
  - {kernel: [2], stride: [2], dilation: [1], pad: [0]}
  - {kernel: [4], stride: [4], dilation: [1], pad: [0]}

# Moving data is not among the accelerated operations.
ops:
  Slice: {host: true}
  Pad: {host: true}

# With no array to count cycles on, the penalty keeps rewrites from spending many nodes to save a few multiplications.
# It is chosen, not measured.
cost:
  node_penalty: 1000000
  single_sums: true  # its toolchain quantizes, and would round each partial sum

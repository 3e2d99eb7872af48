# An example device, and a profile to start your own from:
#
#   convlower targets npu > npu.yaml
#   convlower compile model.onnx --target npu.yaml
#
# A limit is a list of the allowed values, [1, 2], or a range, {min: 1, max: 3}.
# A limit that you leave out is no limit. docs/profiles.md has every key.
format: 1
name: npu
description: An example 3x3 convolution unit on an 8x8 multiplier array
evidence: example

# The opsets that the device's own tools read. A model keeps its opset if it is among them.
opset: {min: 11, max: 19}

tensor:
  rank: {max: 4}      # so 3-D networks are lowered to 2-D
  batch: [1]

# A 2-D Conv must meet every limit here. For a unit with several modes, write a list of
# such rules; one of them must hold:
#
#   conv:
#     - {kernel: [1, 3], stride: [1, 2], require: [square_kernel]}
#     - {kernel: [5], stride: [1]}
conv:
  kernel: {max: 3}    # both axes; kernel_h and kernel_w limit one each
  stride: [1, 2]
  dilation: [1]       # no dilation
  pad: {max: 2}       # on each side
  groups: [1]         # dense only

# A Conv with one group for each channel may meet these limits instead.
depthwise:
  kernel: {max: 3}
  stride: [1, 2]
  dilation: [1]
  pad: {max: 2}

# false means unsupported. So are conv1d and conv3d, unless you give them rules.
conv_transpose: false

# MaxPool and AveragePool.
pool:
  kernel: {max: 3}
  stride: [1, 2]
  dilation: [1]
  pad: {max: 1}

# Other operators, by their ONNX names. Those not named are allowed, unless you add `other_ops: false`.
ops:
  Slice: {step: [1]}
  SpaceToDepth: false

# A Conv too large for a buffer is cut into pieces that fit.
memory:
  input_bytes: 512 KiB    # holds the strip of input under one row or column of the output
  weight_bytes: 128 KiB   # holds one filter
  element_bytes: 1
  bytes_per_cycle: 16     # to main memory

# The array forbids nothing. It sets the cycles of each legal rewrite, and the cheapest wins.
array:
  input_lanes: 8
  output_lanes: 8
  depthwise: one_lane     # or channels, or windows: what fills the lanes in a depthwise Conv
  zero_skip: false        # whether zero weights are free

weights:
  format: zero_run        # or dense, or bitmask: how --pack stores them

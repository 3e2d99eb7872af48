format: 1
name: rk3588
description: Rockchip RK3588
evidence: vendor_compiler
sdk_version: rknn-toolkit2 2.5.0
sources:
  - airockchip/rknn-toolkit2 at 59a913d, doc/05_RKNN_Compiler_Support_Operator_List_V2.3.2.pdf, pages 58-91
  - airockchip/rknn-toolkit2 at 59a913d, doc/RKNNToolKit2_OP_Support-2.3.2.md and CHANGELOG.md
  - trial builds with rknn-toolkit2 2.5.0 in float16, for everything marked "seen" or "fitted"

# The device computes in int8 and float16. `dtypes` is left out because the toolkit converts float models itself.
# Unknown, and so left out: a limit on a Conv's channels, buffers and the weight format.
# Not expressible: further limits on a network's first layer.
opset: {min: 12, max: 19}
float_type: float16  # what the toolkit builds unless it is asked to quantize
tensor:
  rank: {max: 4}
  # No batch limit is documented, and batched graphs build.
  height: {max: 8192}  # seen: past this, Slice, MaxPool and Resize overflow a register
  width: {max: 8192}

# Groups have no documented bound, so a depthwise Conv too large for `depthwise` still passes here as a grouped one.
conv:
  kernel: {max: 31}
  stride: {max: 7}
  dilation: {max: 36}  # documented up to 31, and seen to build up to 36
  # Pads are documented up to 15. The toolkit lowers larger ones itself, and fails on an explicit Pad that does it.
depthwise: {kernel: {max: 8}, stride: {max: 7}, dilation: {max: 32}, pad: {max: 15}}

conv_transpose:
  kernel: {max: 31}
  stride: [1, 2, 4, 8]
  pad: {max: 15}
  in_channels: {max: 128}  # seen: with output_padding, 192 channels fail to build
  require: [pad_within_kernel]  # documented for the top and left only

pool:
  kernel: {max: 7}
  stride: {max: 8}
  dilation: [1]  # unknown; a safe choice
  pad: {max: 7}
  in_channels: {max: 8192}
  require: [no_ceil_mode]

ops:
  Slice: {step: [1]}
  Pad: {modes: [constant, reflect], axis: [2, 3]}  # seen: a Conv after a Pad on batch or channels fails to build
  SpaceToDepth: {host: true}  # seen
  # These two stay on the NPU for some shapes and not for others, so rewrites keep clear of them where they can.
  Transpose: {host: true}  # seen for most maps of more than 1,024 positions
  Reshape: {host: true}  # seen where channels become rows of a large map

# Fitted to the toolkit's own cycle estimates for 327 Conv layers: the median error is 2.5%, and the mean 12%.
array: {input_lanes: 32, output_lanes: 16, depthwise: channels, depthwise_lanes: 64}
memory: {element_bytes: 2, bytes_per_cycle: 23.6}
cost:
  node_penalty: 2000  # chosen by trial: the toolkit's build time grows much faster than the graph
  reshape_moves_data: true
  stacked_channels: 8  # seen: the toolkit undoes any other Concat in front of a Conv

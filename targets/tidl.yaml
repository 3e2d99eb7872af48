format: 1
name: tidl
description: Texas Instruments C7x/MMA, through TIDL
evidence: documents
sdk_version: edgeai-tidl-tools at 4ccf3d6
sources:
  - TexasInstruments/edgeai-tidl-tools at 4ccf3d6, docs/operators.md
  - TexasInstruments/edgeai-tidl-tools at 95ba2c7, docs/supported_ops_rts_versions.md and tidl_fsg_quantization.md

# The device computes in 8 and 16 bits. `dtypes` is left out because TIDL quantizes float models itself.
# Unknown, and so left out: the largest kernel at stride 1, a Conv's dilation and channels, the multiplier array,
# buffers, and whether even kernels and asymmetric pads work by now.
# Not expressible: pads no wider than the input (AM62A, AM67A), global averages over at most 1024 positions, and Pad on
# height and width only.
opset: {max: 21}
tensor:
  rank: {max: 4}  # Reshape, Transpose, Add and Concat alone take 6
  batch: [1]      # Slice takes no other

# Stride 3 is left out because some chips refuse it. Groups are unknown, and [1] is a safe choice.
conv:
  - {stride: [1], groups: [1]}
  - {stride: [2], groups: [1], kernel: {max: 7}}
  - {stride: [4], groups: [1], kernel: [11]}

# Below, `dilation: [1]` is documented for ConvTranspose and a safe choice elsewhere.
depthwise:
  - {kernel: [3, 5, 7], stride: [1, 2], dilation: [1], require: [square_kernel, equal_strides]}
  - {kernel_h: [1], kernel_w: [3], stride: [1], dilation: [1]}
conv_transpose: {kernel: [2, 3, 4], stride: [2], dilation: [1], groups: [1], require: [square_kernel]}

# The sizes that the vendor has validated, which leave out 2x2 at stride 1.
pool:
  - {kernel: [1, 3], stride: [1], dilation: [1], require: [square_kernel]}
  - {kernel: {max: 3}, stride: [2], dilation: [1], require: [square_kernel]}

ops:
  Slice: {step: [1]}
  Concat: {axis: [1, 2, 3]}
  Pad: {modes: [constant]}

# With no array to count cycles on, the penalty keeps rewrites from spending many nodes to save a few multiplications.
# It is chosen, not measured.
cost:
  node_penalty: 1000000
  single_sums: true  # its toolchain quantizes, and would round each partial sum

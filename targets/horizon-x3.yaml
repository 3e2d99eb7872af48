format: 1
name: horizon-x3
description: Horizon (D-Robotics) X3 BPU
evidence: documents
sdk_version: rdk_doc at 0e03fc3
sources:
  - D-Robotics/rdk_doc at 0e03fc3,
    docs/07_Advanced_development/04_toolchain_development/intermediate/supported_op_list.md

# `dtypes` is left out because the toolchain quantizes float models itself.
# Unknown, and so left out: pads in Conv and pools, a pool's stride, the array, buffers and the weight format.
# Not expressible: at most 2048 channels in Add and Concat, and global averages over at most 8192 positions.
opset: [10, 11]
tensor:
  rank: {max: 4}
  batch: {max: 128}

conv:
  - &conv
    kernel: {max: 7}
    # Any stride is allowed unless an Add follows. That is not expressible, and rewrites put an Add after many a Conv.
    stride: [1, 2]
    dilation: [1, 2, 4, 8, 16, 32, 64, 128, 256]  # any power of two
    group_in_channels: {max: 2048}
    products:
      - {of: [kernel_h, kernel_w, group_in_channels], max: 32768}
    # The documented "no more dilation in height than in width" is held to equality.
    require: [dilation_multiple_of_stride, equal_dilations]
  - {<<: *conv, groups: [1], group_in_channels: {max: 4096}}

# A pad may reach (kernel - 1) / 2, hence one rule for each.
conv_transpose:
  - &deconv
    kernel: {min: 2, max: 14}
    pad: [0]
    stride: [2, 4]
    in_channels: {max: 2048}
    out_channels: {max: 2048}
    require: [equal_strides]  # 2 in height with 4 in width is allowed too
    # Unknown; safe choices.
    dilation: [1]
    groups: [1]
  - {<<: *deconv, kernel: {min: 3, max: 14}, pad: {max: 1}}
  - {<<: *deconv, kernel: {min: 5, max: 14}, pad: {max: 2}}
  - {<<: *deconv, kernel: {min: 7, max: 14}, pad: {max: 3}}
  - {<<: *deconv, kernel: {min: 9, max: 14}, pad: {max: 4}}
  - {<<: *deconv, kernel: {min: 11, max: 14}, pad: {max: 5}}
  - {<<: *deconv, kernel: {min: 13, max: 14}, pad: {max: 6}}

# Dilation is unknown, and [1] is a safe choice.
pool: {kernel: {max: 64}, dilation: [1]}
average_pool: {kernel: {max: 7}, dilation: [1]}

ops:
  Reshape: {host: true}
  Slice: {step: [1]}  # unknown; a safe choice

# With no array to count cycles on, the penalty keeps rewrites from spending many nodes to save a few multiplications.
# It is chosen, not measured.
cost:
  node_penalty: 1000000
  single_sums: true  # its toolchain quantizes, and would round each partial sum

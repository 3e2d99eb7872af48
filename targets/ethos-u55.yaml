format: 1
name: ethos-u55
description: Arm Ethos-U55 with 64 or more multipliers
evidence: vendor_compiler
sdk_version: Vela 5.2.0
sources:
  - ethos-u-vela 5.2.0, the report of `vela --supported-ops-report`
  - ethos-u-vela 5.2.0, ethosu/vela/architecture_features.py and tflite_graph_optimiser.py
  - nxp-imx/ethos-u-vela at a6f6566, SUPPORTED_OPS.md
  - trial compiles of two small networks with Vela 5.2.0, through onnx2tf

# Vela reads TFLite or TOSA, so no opset applies. The device computes in int8, uint8 and int16; `dtypes` is left out
# because a float model is quantized on its way to TFLite.
# Buffer sizes are left out because Vela tiles layers for the internal buffer itself.
# Not expressible: the bound on the sum of a filter's weights, and Vela's weight coding.
tensor:
  rank: {max: 4}
  batch: [1]
  channels: {max: 65535}
  height: {max: 65535}
  width: {max: 65535}

# What the silicon does. Vela itself lowers groups, larger dilations, and larger strides without padding.
conv: &conv
  stride: {max: 3}
  dilation: [1, 2]
  groups: [1]
  products:
    - {of: [span_h], max: 64}
    - {of: [span_h, span_w], max: 4096}
depthwise: {<<: *conv, groups: any}

conv_transpose:
  <<: *conv  # the limits on kernel and groups are a safe choice
  stride: [1, 2]
  dilation: [1]  # unknown; a safe choice
  require: [equal_strides]

pool: &pool
  kernel_h: {max: 256}
  stride: {max: 3}
  dilation: [1]  # unknown; a safe choice
  products:
    - {of: [kernel_h, kernel_w], max: 65536}
average_pool:
  - {<<: *pool, pad: [0]}
  - {<<: *pool, kernel: {max: 8}}

ops:
  Slice: {step: [1]}  # unknown; a safe choice
  SpaceToDepth: {host: true}

# The larger configurations work on 2 or 4 pixels at once, which is not expressible and scales all layers alike.
array:
  input_lanes: 8
  output_lanes: 8
  depthwise: channels  # assumed
memory: {bytes_per_cycle: 8}  # the 64-bit AXI port, as Vela models it
cost:
  single_sums: true
  stacked_channels: 8  # seen: Vela's copies of thinner maps cost far more than their bytes

# Every key of format 1. Users' files look like this, so it must load for ever: never edit it.
$schema: profile.schema.json
format: 1
extends: npu
name: every-key
description: Uses every key once
evidence: example
sdk_version: 2.10
sources: [a datasheet]
opset: {min: 11, max: 19}
dtypes: [int8, uint8, int16, uint16, float16, bfloat16, float32, float64]
tensor: {rank: {max: 4}, batch: [1], channels: {max: 4096}, height: {max: 2048}, width: any}
conv:
  - &small
    kernel: {max: 7}
    kernel_h: [1, 3, 5, 7]
    kernel_w: {min: 1}
    stride: {max: 4}
    stride_h: [1, 2]
    stride_w: [1, 2, 4]
    dilation: {max: 8}
    dilation_h: {max: 2}
    dilation_w: {max: 4}
    pad: {min: 0, max: 6}
    pad_begin: {max: 3}
    pad_end: {max: 4}
    groups: [1]
    in_channels: {max: 1024}
    out_channels: {max: 2048}
    group_in_channels: {max: 512}
    input_h: {max: 240}
    input_w: {max: 320}
    output_h: {min: 4}
    output_w: {min: 4}
    products:
      - {of: [kernel_h, kernel_w, in_channels], channel_step: 16, max: 2048}
      - {of: [span_h, span_w, dilation_h, dilation_w, input_h, input_w, group_in_channels, out_channels], max: 1000000}
    require: [square_kernel, equal_strides, equal_dilations, dilation_multiple_of_stride, symmetric_pads]
  - {<<: *small, kernel: [1], require: [size_keeping_pads, pad_within_kernel]}
depthwise: false
conv_transpose: true
conv1d: {kernel: {max: 9}}
conv3d: {kernel_d: [1]}
pool: [{require: [no_ceil_mode]}]
average_pool: false
ops:
  Slice: {step: [-1, 1]}
  Concat: {inputs: {max: 16}, axis: [1, -1]}
  Resize: {modes: [nearest], host: true}
  Relu: true
  SpaceToDepth: false
other_ops: false
memory: {input_bytes: 1.5 MiB, weight_bytes: 65536, element_bytes: 2, bytes_per_cycle: 12.5}
array: {input_lanes: 16, output_lanes: 32, depthwise: windows, depthwise_lanes: 32, zero_skip: true}
cost:
  node_penalty: 500
  single_sums: true
  stacked_channels: 8
  node_cycles: 100
  weight_copy_cycles_per_byte: 0.25
  host_cycles_per_byte: 4
  reshape_moves_data: true
weights: {format: bitmask}

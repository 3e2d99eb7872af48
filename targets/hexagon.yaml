format: 1
name: hexagon
description: Qualcomm Hexagon NPU (HTP v73), through onnxruntime's QNN provider
evidence: vendor_compiler
sweep: {agreed: 283, probes: 287}
vendor: {name: qnn, platform: "52"}  # the SA8255, for which the tool estimates cycles
sdk_version: onnxruntime-qnn 2.7.0
sources:
  - onnxruntime/onnxruntime-qnn at 0131740, docs/execution_providers/QNN-ExecutionProvider.md
  - onnxruntime/onnxruntime-qnn at cee6c0d, onnxruntime/core/providers/qnn/builder/opbuilder
  - trial builds with onnxruntime-qnn 2.7.0 and onnxruntime 1.32.0 in float16, which decide where the documents differ

# onnxruntime runs on the CPU whatever the provider declines, so little is illegal: what stops the build, and what the
# provider's x86 emulation computes wrongly. Bounds rest on the few sizes that were tried, so are not exact.
# The device computes in 8 and 16 bits. `dtypes` is left out because the provider converts float models itself.
opset: {min: 7}
float_type: float16
tensor:
  rank: {max: 5}
  otherwise: host
  symbolic_inputs: false
  unknown_sizes: host

# Past the bounds on length and area, the compiler runs out of on-chip memory for some layers.
conv:
  - &conv {dilation: [1], input_w: &length {max: 65536}, products: [{of: [kernel_h, kernel_w], max: 2304}]}
  - {<<: *conv, dilation: any, stride: [1]}
  - {<<: *conv, dilation: any, group_in_channels: {min: 2}}  # a depthwise Conv cannot both stride and dilate
conv1d:
  - {dilation: [1], input_w: *length}
  - {stride: [1], input_w: *length}
  - {group_in_channels: {min: 2}, input_w: *length}
  - {dilation: [1], stride: {min: 2}}
conv3d:
  - {dilation: [1]}
  - {stride_h: [1], stride_w: [1]}
conv_transpose: true
conv_transpose1d: true
pool: true
pool1d: true

fuses: [gelu]
other_ops: host
ops:
  # Windows
  Conv: {legal_if: [{input.rank: {max: 4}}, {"dilations[0]": [1]}]}
  ConvTranspose:
    npu_if: {dilations: [1]}
    legal_if:  # many others are computed wrongly
      - {input.rank: {max: 4}, output_padding: [0]}
      - {input.rank: {max: 4}, group: [1]}
      - {input.rank: {max: 4}, "input[1].shape[1]": {min: 2}}  # not depthwise
      - group: [1]
        pads: [0]
        "kernel_shape[1]": {same_as: "kernel_shape[2]"}
        "strides[1]": {same_as: "strides[2]"}
      - {group: [1], pads: [1], kernel_shape: [3, 4], strides: [2], defaults: &strided {none_of: [strides]}}
  MaxPool:
    npu_if: {input.rank: {max: 4}, dilations: [1], output_count: [1]}
    legal_if:  # it keeps a last window that starts past the input, which onnxruntime drops
      - {ceil_mode: false}
      - {pads: [0], strides: {same_as: kernel_shape}}
      - {pads: [0], strides: {max: 2}, kernel_shape: {min: 2}}
      - {pads: {max: 1}, strides: {max: 2}, kernel_shape: {min: 3}}
  AveragePool:
    npu_if: {dilations: [1]}
    legal_if:  # many others are computed wrongly
      - {pads: [0], ceil_mode: false, count_include_pad: false}
      - {pads: [0], ceil_mode: false, "kernel_shape[0]": {same_as: "kernel_shape[-1]"}}
      - {pads: [0], ceil_mode: false, strides: {same_as: kernel_shape}, defaults: *strided}
      - pads: [0]  # `ceil_mode` changes nothing here
        kernel_shape: [2]
        strides: [2]
        "input.shape[2]": &even {multiple_of: 2}
        "input.shape[3]": *even
        "input.shape[4]": *even
      - &three {kernel_shape: [3], pads: [1], ceil_mode: false, input.rank: [4], count_include_pad: true}
      - &five {<<: *three, kernel_shape: [5], pads: [2]}
      - {<<: *three, count_include_pad: false, strides: [1]}
      - {<<: *three, count_include_pad: false, input.rank: [3, 5]}
      - {<<: *five, count_include_pad: false, input.rank: [3, 5]}
      - {<<: *three, input.rank: [3], strides: [2], defaults: *strided}
  LpPool: {npu_if: {input.rank: {max: 4}, dilations: [1], ceil_mode: false}}
  GlobalAveragePool: true
  GlobalMaxPool: &to_rank4 {npu_if: {input.rank: {max: 4}}}

  # Elementwise, of up to five axes
  Abs: true
  Add: true
  Cast: {npu_if: {output.type: {none_of: [int8, float64]}}}
  Clip: {npu_if: {"input[1].constant": true, "input[2].constant": true}}
  Div: true
  Dropout: true
  Equal: true
  Exp: true
  Gelu: true
  Greater: true
  GreaterOrEqual: true
  IsNaN: true
  LeakyRelu: true
  Less: true
  LessOrEqual: true
  Mean: &several {npu_if: {input_count: {min: 2}}}
  Mul: true
  Pow: true
  PRelu: true
  Reciprocal: true
  Relu: true
  Sigmoid: true
  Sub: true
  Sum: *several
  Swish: true
  ThresholdedRelu: true
  Where: true

  # Elementwise, of up to four
  And: &result_to_rank4 {npu_if: {output.rank: {max: 4}}}
  Asin: {npu_if: {input.rank: {max: 4}, input.type: [uint8, uint16]}}
  Atan: *to_rank4
  Ceil: *to_rank4
  Cos: *to_rank4
  Elu: *to_rank4
  Floor: *to_rank4
  HardSigmoid: *to_rank4
  HardSwish: &only_to_rank4 {legal_if: {input.rank: {max: 4}}}
  Log: *to_rank4
  Max: &extreme {npu_if: {output.rank: {max: 4}, input_count: {min: 2}}}
  Min: *extreme
  Neg: *to_rank4
  Not: *to_rank4
  Or: *result_to_rank4
  Round: *to_rank4
  Selu: *to_rank4
  Sign: *only_to_rank4
  Sin: *to_rank4
  Softplus: *to_rank4
  Sqrt: *to_rank4
  Tan: *only_to_rank4
  Tanh: *to_rank4
  Xor: *result_to_rank4

  # Reductions and normalizations
  ArgMax: &index {npu_if: {input.rank: {max: 4}, select_last_index: false}}
  ArgMin: *index
  CumSum: {npu_if: {input.rank: {max: 4}, exclusive: false, reverse: false, "input[1].constant": true}}
  ReduceMax: true
  ReduceMean: true
  ReduceMin: true
  ReduceSum: true
  ReduceL2: *to_rank4
  ReduceLogSumExp: {npu_if: {input.rank: {max: 4}, input.type: [float16, float32]}}
  TopK: {npu_if: {input.rank: {max: 4}, "input[1].constant": true}}
  Softmax: true
  LogSoftmax: *to_rank4
  BatchNormalization: {npu_if: {input.rank: {max: 4}, computed_inputs: [1]}}
  GroupNormalization:  # a batch of sequences is computed wrongly
    legal_if: [{input.rank: [4]}, {input.rank: [3], "input.shape[0]": [1]}]
  InstanceNormalization: *to_rank4
  LayerNormalization: &of_last_axis {npu_if: {input.rank: {max: 4}, axes: [-1], output_count: [1]}}
  RMSNormalization: *of_last_axis
  LpNormalization: {npu_if: {input.rank: {max: 4}, p: [2]}}
  LRN: *to_rank4

  # Products
  Gemm: {npu_if: {alpha: [1], beta: [1]}}
  MatMul: {npu_if: [{output.rank: {max: 4}}, {"input[1].constant": false}]}
  Einsum: unknown  # on the NPU only if its equation is a MatMul's, which a profile cannot say
  LSTM: &recurrent {npu_if: {activations: [Sigmoid, Tanh], clip: [0], layout: [0]}}
  GRU: *recurrent
  Attention: unknown
  RotaryEmbedding: true
  STFT: true

  # Moving data
  Concat: true
  DepthToSpace: true
  Expand: true
  Flatten: true
  Gather: true
  GatherElements: true
  GatherND: *to_rank4
  OneHot: true
  Pad:
    npu_if:
      - {mode: [constant]}
      - {mode: [reflect, edge], input.rank: {max: 4}, pads: {min: 0}}
  Reshape: true
  ScatterElements: {npu_if: {input.rank: {max: 4}, reduction: [none, add, mul, max]}}
  ScatterND: {npu_if: {reduction: [none, add, mul]}}
  Slice: true
  SpaceToDepth: true
  Split: true
  Squeeze: true
  Tile: true
  Transpose: true
  Unsqueeze: true

  # Resampling
  Resize:
    npu_if:
      - &resized
        mode: [linear, cubic]
        input.rank: [3, 4, 5]
        "scale[0]": [1]
        "scale[1]": [1]
        antialias: false
        coordinate_transformation_mode: [half_pixel, pytorch_half_pixel, align_corners, asymmetric]
      - {<<: *resized, mode: [nearest], nearest_mode: [floor], coordinate_transformation_mode: [asymmetric]}
      - <<: *resized
        mode: [nearest]
        nearest_mode: [round_prefer_ceil]
        coordinate_transformation_mode: [align_corners]
      - <<: *resized
        mode: [nearest]
        input.rank: [4]
        coordinate_transformation_mode: [half_pixel, pytorch_half_pixel, align_corners]
    legal_if:  # the NPU rounds in one way, whatever `nearest_mode` says, and does not interpolate along depth
      - {mode: [nearest], nearest_mode: [round_prefer_floor], scale: {multiple_of: 1}}
      - {mode: [nearest], nearest_mode: {none_of: [round_prefer_ceil]}, coordinate_transformation_mode: [asymmetric]}
      - {mode: [nearest], nearest_mode: [round_prefer_ceil], coordinate_transformation_mode: [half_pixel, align_corners]}
      - {mode: [nearest], nearest_mode: {none_of: [floor]}, input.rank: [3, 5]}
      - {mode: [linear, cubic], exclude_outside: false, input.rank: {max: 4}}
      - {mode: [linear], exclude_outside: false, input.rank: [5], "scale[2]": [1]}
  GridSample: {legal_if: {input.rank: [4]}, npu_if: {mode: [bilinear, linear, nearest]}}
  MaxRoiPool: true
  RoiAlign: {npu_if: {mode: [avg]}}
  Upsample: true

  # onnxruntime expands these after it has divided the graph, and then cannot save what it compiled
  CenterCropPad: false
  Mish: false

# A first estimate from the tool's cycle counts for a few dozen layers: a dense Conv reaches 2,048 products a cycle.
array: {input_lanes: 64, output_lanes: 32, depthwise: channels, depthwise_lanes: 64}
memory: {element_bytes: 2, bytes_per_cycle: 64}
cost:
  reshape_moves_data: true
  stacked_channels: 32

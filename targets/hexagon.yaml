format: 1
name: hexagon
description: Qualcomm Hexagon NPU (HTP v73), through onnxruntime's QNN provider
evidence: vendor_compiler
sweep: {agreed: 285, probes: 287}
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

conv: {kernel: {max: 64}}
conv1d: {input_w: {max: 65536}}
conv3d:
  - {dilation: [1]}
  - {stride: [1]}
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
    legal_if: [{input.rank: {max: 4}}, {group: [1]}]  # in 3-D, groups are computed wrongly
  MaxPool: {npu_if: {input.rank: {max: 4}, dilations: [1], output_count: [1]}}
  AveragePool: {npu_if: {dilations: [1]}}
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
  Atan: *to_rank4
  Ceil: *to_rank4
  Cos: *to_rank4
  Elu: *to_rank4
  Floor: *to_rank4
  HardSigmoid: *to_rank4
  HardSwish: *to_rank4
  Log: *to_rank4
  Max: &extreme {npu_if: {output.rank: {max: 4}, input_count: {min: 2}}}
  Min: *extreme
  Mish: *to_rank4
  Neg: *to_rank4
  Not: *to_rank4
  Or: *result_to_rank4
  Round: *to_rank4
  Selu: *to_rank4
  Sign: &only_to_rank4 {legal_if: {input.rank: {max: 4}}}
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
  ReduceLogSumExp: *to_rank4
  TopK: {npu_if: {input.rank: {max: 4}, "input[1].constant": true}}
  Softmax: true
  LogSoftmax: *to_rank4
  BatchNormalization: {npu_if: {input.rank: {max: 4}, computed_inputs: [1]}}
  GroupNormalization: *only_to_rank4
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
      - {<<: *resized, mode: [nearest], nearest_mode: [round_prefer_ceil], coordinate_transformation_mode: [align_corners]}
      - {<<: *resized, mode: [nearest], input.rank: [4], coordinate_transformation_mode: [half_pixel, pytorch_half_pixel, align_corners]}
  GridSample: {legal_if: {input.rank: [4]}, npu_if: {mode: [bilinear, linear, nearest]}}
  MaxRoiPool: true
  RoiAlign: {npu_if: {mode: [avg]}}

# A first estimate from the tool's cycle counts for a few dozen layers: a dense Conv reaches 2,048 products a cycle.
array: {input_lanes: 64, output_lanes: 32, depthwise: channels, depthwise_lanes: 64}
memory: {element_bytes: 2, bytes_per_cycle: 64}
cost:
  reshape_moves_data: true
  stacked_channels: 32

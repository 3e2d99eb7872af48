format: 1
name: horizon-x3
description: Horizon (D-Robotics) X3 BPU
evidence: documents
sdk_version: rdk_doc at 0e03fc3
sources:
  - D-Robotics/rdk_doc at 0e03fc3,
    docs/07_Advanced_development/04_toolchain_development/intermediate/supported_op_list.md

# `dtypes` is left out because the toolchain quantizes float models itself.
# Unknown, and so left out: pads in Conv and pools, symbolic sizes, the array, buffers and the weight format.
# Not expressible: the alignment that counts towards a Sigmoid's size, that a Split's parts divide its axis, and that
# the toolchain may leave an operator on the CPU because its neighbours are there.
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

pool: {kernel: {max: 64}, stride: {max: 185}, dilation: [1]}
average_pool: {kernel: {max: 7}, stride: {max: 185}, dilation: [1]}

# The rest is not on the CPU either: If, Loop, Scan, Einsum, Hardmax, NonMaxSuppression and most newer operators.
other_ops: false
ops:
  # Products
  Gemm: {npu_if: {"input[1].constant": true, "input.shape[1]": {max: 16384}}}
  MatMul:
    npu_if:
      - {"input[1].constant": true, "input[1].shape[-3]": [1], "input[1].shape[-4]": [1]}
      - {inputs.rank: [4], "inputs.shape[0]": [1], "input[1].shape[1]": [1]}
  LSTM: {npu_if: {"input.shape[1]": [1]}}
  GRU: {host: true, legal_if: {direction: [forward]}}
  RNN: {host: true, legal_if: {direction: [forward], input_count: [3]}}

  # Pools, reductions and norms
  GlobalAveragePool: {npu_if: {input.positions: {max: 8192}}}
  GlobalMaxPool: {npu_if: {input.rank: [4], "input.shape[2]": {max: 1024}, "input.shape[3]": {max: 1024}}}
  ArgMax: {npu_if: {input.rank: [4], axes: [1], axis_size: {max: 64}}}
  ReduceMean: {npu_if: {input.rank: [4], "axes[0]": [2], "axes[-1]": [3]}}
  BatchNormalization: true
  Softmax: host  # unless it is the last node, on channels, and named in `run_on_bpu`

  # Moving data
  Concat: {npu_if: {"output.shape[1]": {max: 2048}}}
  DepthToSpace: {npu_if: {blocksize: [2]}}
  SpaceToDepth: {npu_if: {blocksize: [2]}}
  Pad: {legal_if: {input.rank: [4], axes: [2, 3]}, npu_if: {mode: [constant]}}
  Resize:
    legal_if:
      - {input.rank: [4], mode: [nearest, linear], coordinate_transformation_mode: {none_of: [tf_half_pixel_for_nn]}}
      - {input.rank: [4], mode: [cubic], coordinate_transformation_mode: [half_pixel]}
    npu_if:
      - &linear {mode: [linear], "scale[0]": [1], "scale[1]": [1]}
      - {<<: *linear, mode: [nearest], scale: {max: 1}}
      # Nearest grows by powers of two, and no more in height than in width.
      - &nearest {<<: *linear, mode: [nearest], scale: [1, 2, 4, 8, 16, 32, 64], "scale[2]": {same_as: "scale[3]"}}
      - {<<: *nearest, "scale[2]": [1]}
      - {<<: *nearest, "scale[2]": {max: 4}, "scale[3]": {min: 4}}
      - {<<: *nearest, "scale[2]": {max: 16}, "scale[3]": {min: 16}}
  Slice: true
  Split: {npu_if: {input.rank: [4], axes: [1, 2, 3]}}
  Dropout: true  # removed

  # Elementwise
  Add: &add
    npu_if:
      - {<<: &maps {output.rank: [4], "output.shape[1]": {max: 2048}}, broadcast: [none]}
      - {<<: *maps, broadcast: [none, channel], inputs.constant: false}
  Sum: *add
  Mul: {npu_if: &mul {<<: *maps, "output.shape[0]": [1], broadcast: [none, channel, scalar]}}
  Div: {npu_if: {<<: *mul, inputs.constant: false}}
  Pow: {npu_if: {"input[1].size": [1]}}
  Cos: &small {npu_if: {input.size: {max: 8192}}}
  Sigmoid: *small
  Sin: *small
  Softplus: *small
  Sqrt: *small
  Tanh: *small
  Clip: true
  Exp: true
  LeakyRelu: true
  PRelu: true
  Reciprocal: true
  Relu: true

  # On the CPU
  Abs: host
  Acos: host
  Acosh: host
  And: host
  ArgMin: host
  Asin: host
  Asinh: host
  Atan: host
  Atanh: host
  Cast: host
  Ceil: host
  Cosh: host
  CumSum: host
  Elu: host
  Equal: host
  Erf: host
  Expand: host
  EyeLike: host
  Flatten: host
  Floor: host
  Gather: host
  GatherElements: host
  GatherND: host
  GlobalLpPool: host
  Greater: host
  GreaterOrEqual: host
  HardSigmoid: host
  InstanceNormalization: host
  LRN: host
  Less: host
  LessOrEqual: host
  Log: host
  LogSoftmax: host
  LpNormalization: host
  LpPool: host
  Max: host
  MaxRoiPool: host
  Min: host
  Neg: host
  NonZero: host
  Not: host
  OneHot: host
  Or: host
  RandomUniform: host
  RandomUniformLike: host
  Range: host
  ReduceL1: host
  ReduceL2: host
  ReduceLogSum: host
  ReduceLogSumExp: host
  ReduceMax: host
  ReduceMin: host
  ReduceProd: host
  ReduceSum: host
  ReduceSumSquare: host
  Reshape: host
  ReverseSequence: host
  RoiAlign: host
  Round: host
  ScatterElements: host
  ScatterND: host
  Selu: host
  Sign: host
  Sinh: host
  Softsign: host
  Squeeze: host
  Sub: host
  Tan: host
  ThresholdedRelu: host
  Tile: host
  TopK: host
  Transpose: host
  Unsqueeze: host
  Where: host

  # Folded away, or part of the quantization
  ConstantOfShape: true
  DequantizeLinear: true
  Identity: true
  QuantizeLinear: true
  Shape: true
  Size: true

# With no array to count cycles on, the penalty keeps rewrites from spending many nodes to save a few multiplications.
# It is chosen, not measured.
cost:
  node_penalty: 1000000
  single_sums: true  # its toolchain quantizes, and would round each partial sum

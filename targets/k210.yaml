format: 1
name: k210
description: Kendryte K210
evidence: documents
sdk_version: nncase 1.9.0
sources:
  - kendryte/nncase at v1.9.0, docs/FAQ_EN.md, src/importer/onnx/opcode.def and targets/k210/k210_target.cpp
  - the same, src/transforms/neutral/{add_to_conv2d,fuse_unary,matmul_to_conv2d}.cpp
  - the same, modules/k210/src/transforms/k210/fuse_kpu_conv2d_pool.cpp

# These are the layers that run wholly on the accelerator. nncase takes others, and runs them in part on the CPU.
# `dtypes` is left out because nncase quantizes float models itself.
# Unknown, and so left out: the opset, symbolic sizes, the multiplier array and the weight format.
# Not expressible: 2 MB for a layer's input and output together; that an activation is accelerated only after a Conv,
# and a pool only after a dense one.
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

pool: {dilation: [1]}  # unknown; a safe choice

# Weights lie in the 6 MiB of main memory. Maps lie there too, or in the accelerator's own 2 MiB.
memory: {total_weight_bytes: 6 MiB, total_bytes: 8 MiB}

# The importer refuses the rest, control flow included.
other_ops: false
ops:
  MaxPool: &pool
    npu_if:  # Only the kernels are documented. Strides and pads are a safe choice.
      - &halving {kernel_shape: [2], strides: [2], pads: [0], "output.shape[2]": {min: 4}, "output.shape[3]": {min: 4}}
      - {<<: *halving, kernel_shape: [4], strides: [4]}
  AveragePool: *pool

  # These become a 1x1 Conv, or a part of one.
  Gemm: &product
    npu_if: {input.rank: [2], "input[1].rank": [2], "input[1].constant": true, "input[1].shape": {max: 1024}}
  MatMul: *product
  BatchNormalization: true
  Add:
    npu_if:
      - {output.rank: [4], broadcast: [none], "output.shape[1]": {max: 512}, "output.shape[2]": {min: 4, max: 240},
         "output.shape[3]": {min: 4, max: 320}}
      - &after {"input[1].constant": true, "input[1].size": [1]}
      - &before {input.constant: true, input.size: [1]}

  # A Conv ends in a table, which holds an activation and arithmetic with single numbers.
  Div: &scalar {npu_if: [*after, *before]}
  Max: *scalar
  Min: *scalar
  Mul: *scalar
  Pow: *scalar
  Sub: *scalar
  Celu: true
  Clip: true
  Elu: true
  HardSigmoid: true
  HardSwish: true
  LeakyRelu: true
  Relu: true
  Selu: true
  Sigmoid: true
  Softplus: true
  Softsign: true
  Tanh: true

  # Other functions of one value, which may or may not get into that table
  Abs: unknown
  Acos: unknown
  Acosh: unknown
  Asin: unknown
  Asinh: unknown
  Ceil: unknown
  Cos: unknown
  Cosh: unknown
  Erf: unknown
  Exp: unknown
  Floor: unknown
  Log: unknown
  Neg: unknown
  Round: unknown
  Sign: unknown
  Sin: unknown
  Sinh: unknown
  Sqrt: unknown
  ThresholdedRelu: unknown

  # On the CPU, as is all moving of data
  And: host
  ArgMax: host
  ArgMin: host
  Cast: host
  Compress: host
  Concat: host
  ConstantOfShape: host
  CumSum: host
  DepthToSpace: host
  Equal: host
  Expand: host
  Flatten: host
  GRU: host
  Gather: host
  GatherElements: host
  GatherND: host
  GlobalAveragePool: host
  GlobalMaxPool: host
  Greater: host
  GreaterOrEqual: host
  Hardmax: host
  InstanceNormalization: host
  LRN: host
  LSTM: host
  LayerNormalization: host
  Less: host
  LessOrEqual: host
  LogSoftmax: host
  LpNormalization: host
  Not: host
  OneHot: host
  PRelu: host
  Pad: host
  RandomNormal: host
  RandomNormalLike: host
  RandomUniform: host
  RandomUniformLike: host
  ReduceL1: host
  ReduceL2: host
  ReduceLogSum: host
  ReduceLogSumExp: host
  ReduceMax: host
  ReduceMean: host
  ReduceMin: host
  ReduceProd: host
  ReduceSum: host
  ReduceSumSquare: host
  Reshape: host
  Resize: host
  ReverseSequence: host
  RoiAlign: host
  Slice: host
  Softmax: host
  SpaceToDepth: host
  Split: host
  Squeeze: host
  Sum: host
  Tile: host
  TopK: host
  Transpose: host
  Trilu: host
  Unsqueeze: host
  Where: host

  # Folded away, or part of the quantization
  DequantizeLinear: true
  Dropout: true
  Identity: true
  QuantizeLinear: true
  Shape: true
  Size: true

# With no array to count cycles on, the penalty keeps rewrites from spending many nodes to save a few multiplications.
# It is chosen, not measured.
cost:
  node_penalty: 1000000
  single_sums: true  # its toolchain quantizes, and would round each partial sum

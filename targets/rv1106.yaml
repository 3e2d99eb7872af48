format: 1
name: rv1106
description: Rockchip RV1103 and RV1106
evidence: vendor_compiler
sweep: {agreed: 284, probes: 287}
vendor: {name: rknn, platform: rv1106, quantize: true}
sdk_version: rknn-toolkit2 2.5.0
sources:
  - airockchip/rknn-toolkit2 at 59a913d, doc/05_RKNN_Compiler_Support_Operator_List_V2.3.2.pdf, chapters 3 and 4
  - airockchip/rknn-toolkit2 at 59a913d, doc/RKNNToolKit2_OP_Support-2.3.2.md and CHANGELOG.md
  - trial builds with rknn-toolkit2 2.5.0 in int8, which decide where the documents differ

# The limits are the toolkit's, which lowers much that the documents forbid. What crashes it, or makes it log a
# register overflow, is illegal. Bounds rest on the few sizes that were tried, so are not exact.
# The device computes in int8. `dtypes` is left out because the toolkit converts float models itself.
# Unknown, and so left out: a limit on a Conv's channels, buffers and the weight format.
# Not expressible: further limits on a network's first layer, and reshapes that the toolkit adds at a model's edges.
opset: {min: 12, max: 19}
tensor:
  rank: {max: 4}  # the toolkit lowers some larger ranks itself, and crashes or computes wrongly on others
  symbolic_inputs: false

# Documented: kernels and dilations to 31, strides to 7 and pads to 15. Groups have no bound, depthwise included.
conv:
  - &conv
    kernel: {max: 64}
    stride: &strides [1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 32]  # 9 overflows a register
    dilation: {max: 31}
    input_w: {max: 16382}
  - {<<: *conv, kernel_h: [1], input_w: any}
conv1d:
  - &conv1d {kernel: {max: 64}, stride: *strides, dilation: {max: 31}}

conv_transpose: &transposed
  kernel: {max: 31}
  stride: {max: 16}
  pad: {max: 15}
  require: [pad_within_kernel]  # documented for the top and left only
  input_h: {max: 8192}
  input_w: {max: 8192}
conv_transpose1d: {<<: *transposed, input_w: any}

pool: &pool
  kernel: {max: 31}
  stride: [1, 2, 3, 4, 5, 6, 7, 8, 16]
  dilation: [1]  # the toolkit logs an error for any other, yet builds
  pad: {max: 15}
  in_channels: {max: 8192}
  input_h: {max: 8192}
  input_w: {max: 8192}
pool1d: *pool

fuses: [gelu]
other_ops: unknown
ops:
  # Windows
  AveragePool:
    npu_if:
      - {count_include_pad: true}
      - {pads: [0]}
  GlobalAveragePool: true
  GlobalMaxPool: {legal_if: {"input.shape[2]": &side {max: 8192}, "input.shape[3]": *side}}

  # Elementwise
  Abs: true
  Clip: true
  Dropout: true
  Elu: true
  HardSigmoid: true
  HardSwish: true
  LeakyRelu: true
  Neg: true
  PRelu: true
  Relu: true
  Sigmoid: true
  Softplus: true
  Tanh: true
  ThresholdedRelu: true
  Where: true
  Mul: &narrow
    legal_if: [{"output.shape[3]": {max: 16383}}, {"output.shape[2]": [1]}]
  Add:  # the toolkit crashes on the sum of two heads that read one vector, which a profile cannot tell from two vectors
    legal_if:
      - {output.rank: &no_matrix {none_of: [2]}, "output.shape[3]": {max: 16383}}
      - {output.rank: *no_matrix, "output.shape[2]": [1]}
      - {output.rank: [2], "output.shape[0]": {min: 2}}
      - {output.rank: [2], "input[0].maker": &no_product {none_of: [Gemm, MatMul]}}
      - {output.rank: [2], "input[1].maker": *no_product}
      - {output.rank: [2], "input[0].producer": &no_head {none_of: [Add, Gemm, MatMul]}}
      - {output.rank: [2], "input[1].producer": *no_head}
  Sub: *narrow
  Sum: *narrow
  Div: {npu_if: {"input[1].constant": true}}
  Pow: {npu_if: {"input[1].value": [0, 1, 2, 3], "input[1].size": [1]}}
  Max: {npu_if: [{inputs.constant: false, output.rank: [4]}, {broadcast: [none], output.rank: [4]}]}

  # Reductions and normalizations
  BatchNormalization: true
  CumSum: true
  Hardmax: true
  ReduceMean: true
  ReduceSum: true
  LayerNormalization:  # the toolkit crashes where it has to supply a default
    legal_if: {defaults: {none_of: [axis, epsilon]}, "axes[0]": [-1, -2]}
    host: true
  Softmax:
    legal_if: {axis_size: *side}
    npu_if: [{axes: [1]}, {input.positions: {max: 16384}}]

  # Products
  Gemm: true
  LSTM: true
  Einsum: true
  MatMul: true

  # Moving data
  Concat: {legal_if: [{"output.shape[3]": *side}, {axes: [0, 1, 2], "output.shape[3]": {max: 16383}}]}
  Slice:
    step: [1]
    otherwise: host
    legal_if: &cuts
      - {"input.shape[2]": *side, "input.shape[3]": *side}
      - {"input.shape[-2]": *side, "input.shape[-1]": {max: 16383}, "output.shape[-1]": *side}
      - {axes: [0, 1], "input.shape[2]": {max: 16383}, "input.shape[3]": {max: 16383}}
  Split: {legal_if: *cuts}
  Pad:
    # Not expressible: the toolkit crashes when it folds a constant Pad into the Conv that reads it, on any axis.
    axis: [2, 3]
    legal_if:
      - {pads: {min: 0}, "output.shape[2]": *side, "output.shape[3]": *side}
      - {pads: {min: 0}, "output.shape[-2]": [1]}
      - {pads: {min: 0}, output.rank: [3]}
    npu_if: {mode: [constant, reflect, edge]}
  DepthToSpace: {npu_if: {blocksize: {max: 8}}}
  Expand:
    npu_if: [{output.rank: {max: 3}}, {"output.shape[0]": [1]}, {"output.shape[0]": {same_as: "input.shape[0]"}}]
  Tile:
    npu_if: [{"repeats[0]": [1], "repeats[2]": [1], "repeats[3]": [1]}, {"repeats[0]": [1], input.positions: [1]}]
  Gather: {npu_if: [{"input[1].constant": true, axes: [1]}, {"input[1].constant": true, "input[1].size": [1]}]}
  GatherElements: {npu_if: {"input[1].constant": true}}
  Resize:
    modes: [nearest, linear]  # cubic crashes the toolkit
    legal_if: {"input.shape[2]": *side, "input.shape[3]": *side}
    npu_if:
      - {mode: [nearest], scale: {multiple_of: 0.25}}
      - {scale: {multiple_of: 1}, coordinate_transformation_mode: &unaligned {none_of: [align_corners]}}
      - {scale: [0.125, 0.25, 0.5, 1, 2, 4, 8], coordinate_transformation_mode: *unaligned}
      - {input.positions: [1]}
  Reshape: {npu_if: {input.positions: {max: 16384}, output.positions: *side}}
  Flatten: true
  Squeeze: true
  Unsqueeze: true
  # For a Transpose alone. The toolkit also moves them across their neighbours, and then many vanish.
  Transpose:
    tiles: false
    npu_if:
      - {input.rank: {max: 3}, input.shape: *side}
      - {input.rank: [4], input.positions: {max: 4096}, input.shape: *side}
      - {input.rank: [4], "perm[0]": [0], "perm[1]": [3], "perm[2]": [1], input.positions: {max: 16384}}
      - {input.rank: [4], "perm[0]": [0], "perm[1]": [2], "perm[2]": [1], input.positions: {max: 16384}}
      - {input.rank: [4], "perm[0]": [0], "perm[1]": [1], input.shape: {max: 2048}}

  # On the CPU. This chip's runtime has code for few operators there: these, Concat, Div, Gather, Reshape and Softmax.
  Exp: host
  Reciprocal: host
  ReduceL2: host
  ReduceMax: host
  ScatterND: host

  # The toolkit puts these on the CPU, but the runtime's documents do not list them: expect to supply the code.
  Acos: host
  Acosh: host
  Asin: host
  Asinh: host
  Atan: host
  Atanh: host
  Ceil: host
  Celu: host
  Cosh: host
  DeformConv: host
  GatherND: host
  GlobalLpPool: host
  GridSample: host
  IsInf: host
  IsNaN: host
  LpPool: host
  Mean: host
  Or: host
  ReduceL1: host
  ReduceLogSum: host
  ReduceLogSumExp: host
  ReduceProd: host
  ReduceSumSquare: host
  RNN: host
  ScatterElements: host
  Selu: host
  Shrink: host
  Sign: host
  Sinh: host
  Softsign: host
  Tan: host
  Trilu: host
  Xor: host
  And: host
  ArgMax: host
  ArgMin: host
  Cast: host
  Cos: host
  Equal: host
  Erf: host
  Floor: host
  Greater: host
  GreaterOrEqual: host
  GRU: host
  InstanceNormalization: host
  Less: host
  LessOrEqual: host
  Log: host
  LogSoftmax: host
  LpNormalization: host
  LRN: host
  MeanVarianceNormalization: host
  Min: host
  Mish: host
  Mod: host
  Not: host
  ReduceMin: host
  RoiAlign: host
  Round: host
  Sin: host
  SpaceToDepth: host
  Sqrt: host
  TopK: host

  # Refused: sizes that depend on data, control flow, integer formats other than QDQ, and what crashes the toolkit
  Compress: false
  NonMaxSuppression: false
  NonZero: false
  Unique: false
  If: false
  Loop: false
  Scan: false
  ConvInteger: false
  DynamicQuantizeLinear: false
  MatMulInteger: false
  QLinearConv: false
  QLinearMatMul: false
  GroupNormalization: false

avoid:
  # Between Reshapes, the toolkit makes a Gather of it, which is on the CPU.
  - {ops: [Transpose], when: {"input.shape[0]": {min: 2}, "perm[0]": [0], "perm[1]": [2], "perm[2]": [1]}}
  # It parts a large map into phases. The toolkit rewrites the Transpose after it, and often leaves that to the CPU.
  - ops: [Reshape]
    when: {input.positions: {min: 4097}, output.rank: [4], "output.shape[0]": {min: 2}, "output.shape[3]": {min: 2, max: 8}}

array: {input_lanes: 32, output_lanes: 16, depthwise: channels, depthwise_lanes: 32}
memory: {bytes_per_cycle: 6.14}
cost:
  error: 0.03
  node_penalty: 500  # chosen by trial: the toolkit's build time grows much faster than the graph
  single_sums: true  # its toolchain quantizes, and would round each partial sum
  reshape_moves_data: true
  stacked_channels: 16  # seen: the toolkit undoes any other Concat in front of a Conv

timing:
  tile: {channels: 16}
  positions: 16
  least_passes: 4
  fused: [Add, BatchNormalization, Clip, HardSwish, LeakyRelu, Mul, PRelu, Relu, Sigmoid]
  habits:
    [depth_as_channels, groups_as_dense, concat_as_sum, transposed_by_zeros, one_channel_at_once, shuffle_as_conv]
  largest_kernel: 7  # of a pool; a larger mean is a depthwise Conv
  largest_stride: 7
  rates:
    - {ops: [Conv], when: {group: {min: 2}, "input[1].shape[1]": {multiple_of: 16}},  # cut, and joined again
       overlap: true, cycles: {compute: 1.07, read: 0.164, write: 0.2, weight: 0.162}, error: 0.04}
    - {ops: [Conv], when: {dilations: {max: 2}}, overlap: true,
       cycles: {start: 18, compute: 1.02, read: 0.0495, write: 0.265, weight: 0.167}, error: 0.06}
    - {ops: [Conv], overlap: true,
       cycles: {compute: 1.14, read: 0.05, write: 0.05, weight: 0.05}, error: 0.26}
    - {ops: [ConvTranspose, DepthToSpace], overlap: true,
       cycles: {compute: 1.01, read: 0.521, weight: 0.165}, error: 0.53}
    - {ops: [Gemm, MatMul], overlap: true,
       cycles: {start: 1080, compute: 1, read: 0.23, write: 0.264}, error: 0.19}
    - {when: {input.producer: [none], input.rank: [4], "input.shape[1]": {max: 4}},  # through a 1x1 Conv first
       cycles: {read: 0.28}, error: 0.12}
    - {ops: [AveragePool], when: {kernel_shape: {max: 7}},
       cycles: {read: 0.0407, write: 0.00754}, error: 1.40}
    - {ops: [AveragePool], overlap: true,
       cycles: {compute: 0.982, read: 0.163, write: 0.163, weight: 0.163}, error: 0.04}
    - {ops: [GlobalAveragePool, ReduceMean], overlap: true,
       cycles: {start: 143, compute: 1, read: 0.197, write: 4.9, weight: 0.163}, error: 0.28}
    - {ops: [MaxPool], when: {kernel_shape: {min: 8}},
       cycles: {start: 239, compute: 0.00131, read: 0.0713}, error: 0.26}
    - {ops: [MaxPool, Resize], cycles: {read: 0.0407, write: 0.0617}, error: 0.25}
    - {ops: [Concat, Pad, Slice, Split], cycles: {read: 0.0407, write: 0.0171}, error: 0.04}
    - {ops: [Flatten, Reshape, Squeeze, Unsqueeze], cycles: {read: 0.0407}, error: 0.04}
    - {ops: [Transpose], cycles: {start: 67.3, read: 0.0407}, error: 1.87}
    - {ops: [Add, Clip, HardSigmoid, Max, Mul, Relu, Sigmoid, Sub, Tanh], cycles: {read: 0.0585}, error: 0.29}
    - {ops: [input, output], when: {input.rank: {none_of: [4]}},
       cycles: {read: 0.0407, write: 0.0654}, error: 0.11}
    - {cycles: {compute: 2.64, read: 0.201}, error: 0.49}

format: 1
name: rk3588
description: Rockchip RK3588
evidence: vendor_compiler
sweep: {agreed: 285, probes: 287}
vendor: {name: rknn, platform: rk3588}
sdk_version: rknn-toolkit2 2.5.0
sources:
  - airockchip/rknn-toolkit2 at 59a913d, doc/05_RKNN_Compiler_Support_Operator_List_V2.3.2.pdf, chapters 3 and 4
  - airockchip/rknn-toolkit2 at 59a913d, doc/RKNNToolKit2_OP_Support-2.3.2.md and CHANGELOG.md
  - trial builds with rknn-toolkit2 2.5.0 in float16, which decide where the documents differ

# The limits are the toolkit's, which lowers much that the documents forbid. What crashes it, or makes it log a
# register overflow, is illegal. Bounds rest on the few sizes that were tried, so are not exact.
# The device computes in int8 and float16. `dtypes` is left out because the toolkit converts float models itself.
# Unknown, and so left out: a limit on a Conv's channels, buffers and the weight format.
# Not expressible: further limits on a network's first layer, and reshapes that the toolkit adds at a model's edges.
opset: {min: 12, max: 19}
float_type: float16  # what the toolkit builds unless it is asked to quantize
tensor:
  rank: {max: 4}  # the toolkit lowers some larger ranks itself, and crashes or computes wrongly on others
  symbolic_inputs: false

# Documented: kernels and dilations to 31, strides to 7 and pads to 15. Groups have no bound, depthwise included.
conv:
  - &conv
    kernel: {max: 64}
    stride: &strides [1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 32]  # 9 overflows a register
    dilation: {max: 31}
  - {<<: *conv, dilation: {max: 64}, input_h: {max: 512}, input_w: {max: 512}}
conv1d:
  - &conv1d {kernel: {max: 64}, stride: *strides, dilation: {max: 31}}
  - {<<: *conv1d, dilation: {max: 256}, input_w: {max: 1000}}
  - {<<: *conv1d, kernel: {max: 256}, dilation: [1]}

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

fuses: [gelu, attention, channel_norm]
other_ops: unknown
ops:
  # Windows
  AveragePool:
    npu_if:
      - {count_include_pad: true}
      - {pads: [0], ceil_mode: false}
  ConvTranspose:
    npu_if: {strides: [1, 2, 4, 8, 16]}
    legal_if: [{output_padding: [0]}, {"input.shape[1]": {max: 128}}]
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
  Add:  # the toolkit crashes on the sum of two heads that read one vector, which a profile cannot tell from two vectors
    legal_if:
      - {output.rank: {none_of: [2]}}
      - {"output.shape[0]": {min: 2}}
      - {"input[0].maker": &no_product {none_of: [Gemm, MatMul]}}
      - {"input[1].maker": *no_product}
      - {"input[0].producer": &no_head {none_of: [Add, Gemm, MatMul]}}
      - {"input[1].producer": *no_head}
  Mul: true
  Sqrt: true
  Sub: true
  Sum: true
  Div: {npu_if: [{"input[0].constant": false}, {"broadcast[0]": [none]}]}
  Pow: {npu_if: {"input[1].value": [0, 1, 2, 3, 0.5, -0.5], "input[1].size": [1]}}
  Max: {npu_if: [{inputs.constant: false, output.rank: [4]}, {broadcast: [none], output.rank: [4]}]}

  # Reductions and normalizations
  BatchNormalization: true
  CumSum: true
  Hardmax: true
  ReduceMean: true
  ReduceSum: true
  LpNormalization: true
  ReduceL2: true
  InstanceNormalization: {npu_if: [{input.positions: *side}, {input.positions: {multiple_of: 8}}]}
  LayerNormalization:  # the toolkit crashes where it has to supply a default
    legal_if: {defaults: {none_of: [axis, epsilon]}, "axes[0]": [-1, -2]}
  Softmax: {npu_if: [{axes: [1]}, {input.positions: {max: 65536}}]}

  # Products
  Gemm: true
  LSTM: true
  GRU: true
  Einsum: true
  MatMul: true

  # Moving data
  Concat: true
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
  DepthToSpace: {npu_if: {blocksize: [2, 4, 8]}}
  Expand:
    npu_if: [{output.rank: {max: 3}}, {"output.shape[0]": [1]}, {"output.shape[0]": {same_as: "input.shape[0]"}}]
  Tile:
    npu_if: [{"repeats[0]": [1], "repeats[2]": [1], "repeats[3]": [1]}, {"repeats[0]": [1], input.positions: [1]}]
  Gather: &fixed_indices {npu_if: {"input[1].constant": true}}
  GatherElements: *fixed_indices
  Resize:
    modes: [nearest, linear]  # cubic crashes the toolkit
    npu_if:
      - {mode: [nearest], scale: {multiple_of: 0.25}}
      - {scale: {multiple_of: 1}, coordinate_transformation_mode: &unaligned {none_of: [align_corners]}}
      - {scale: [0.125, 0.25, 0.5, 1, 2, 4, 8], coordinate_transformation_mode: *unaligned}
      - {input.positions: [1]}
  Reshape:
    npu_if:
      - {output.positions: {same_as: input.positions}}
      - {"output.shape[1]": {same_as: "input.shape[1]"}}
      - {"output.shape[-1]": {same_as: input.positions}}
      - {input.positions: {max: 65536}, output.positions: {max: 65536}}
  Flatten: true
  Squeeze: true
  Unsqueeze: true
  # For a Transpose alone. The toolkit also moves them across their neighbours, and then many vanish.
  Transpose:
    tiles: false
    npu_if:
      - {input.rank: {max: 3}, input.shape: *side}
      - {input.rank: [4], "perm[0]": [1, 2, 3], input.positions: {max: 1024}, input.shape: *side}
      - {input.rank: [4], input.positions: {max: 1024}, input.shape: *side, output.positions: {max: 65536}}
      - {input.rank: [4], "perm[0]": [0], input.positions: {max: 4096}, input.shape: {max: 1024},
         output.positions: {max: 65536}}
      - {input.rank: [4], "perm[0]": [2, 3], input.positions: *side}
      - {"perm[0]": [0], "perm[1]": [3], "perm[2]": [1]}
      - {"perm[0]": [0], "perm[1]": [2], "perm[2]": [3], input.shape: *side, output.positions: {max: 65535}}
      - {input.rank: [4], "perm[0]": [0], "perm[1]": [1], "input.shape[3]": {max: 2048}}
      - {input.rank: [4], "perm[0]": [0], "perm[3]": [3], input.positions: *side, "input.shape[3]": {max: 1024}}

  # On the CPU, in the runtime's own code
  And: host
  ArgMax: host
  ArgMin: host
  Cast: host
  Cos: host
  Equal: host
  Erf: host
  Exp: host
  Floor: host
  Greater: host
  GreaterOrEqual: host
  Less: host
  LessOrEqual: host
  Log: host
  LogSoftmax: host
  LRN: host
  MaxRoiPool: host
  MaxUnpool: host
  MeanVarianceNormalization: host
  Min: host
  Mish: host
  Mod: host
  Not: host
  OneHot: host
  Reciprocal: host
  ReduceMax: host
  ReduceMin: host
  ReverseSequence: host
  RoiAlign: host
  Round: host
  ScatterND: host
  Sin: host
  SpaceToDepth: host
  TopK: host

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
  # It is on the CPU, unless the toolkit happens to move it past its neighbours. In float16, multiples of 8 would do.
  - ops: [Reshape]
    when: {input.rank: [4], output.rank: [4]}
    unless:
      - {"output.shape[3]": {same_as: "input.shape[3]"}}
      - {input.positions: {multiple_of: 16}, output.positions: {multiple_of: 16}}
  # The toolkit may give a Transpose maps of one row, and then the same holds of that row.
  - ops: [Reshape]
    when: {input.rank: [4], output.rank: [4], input.producer: [Transpose]}
    unless:
      - {"output.shape[3]": {same_as: "input.shape[3]"}}
      - {"input.shape[3]": {multiple_of: 16}, "output.shape[3]": {multiple_of: 16}}
  # The toolkit transposes a map for this norm. On the way back it merges the Reshape with a Transpose on the CPU.
  # It also moves a Pad in front of that Transpose, and so to the CPU.
  - ops: [Pad, Reshape]
    when: {input.maker: [InstanceNormalization], input.positions: {min: 8193}}

array: {input_lanes: 32, output_lanes: 16, depthwise: channels, depthwise_lanes: 64}
memory: {element_bytes: 2, bytes_per_cycle: 23.6}
cost:
  error: 0.01
  node_penalty: 500  # chosen by trial: the toolkit's build time grows much faster than the graph
  reshape_moves_data: true
  stacked_channels: 8  # seen: the toolkit undoes any other Concat in front of a Conv

timing:
  tile: {channels: 8}
  positions: 16
  least_passes: 2
  fused: [Add, BatchNormalization, Clip, HardSwish, LeakyRelu, Mul, PRelu, Relu, Sigmoid]
  habits:
    [depth_as_channels, groups_as_dense, concat_as_sum, transposed_by_zeros, one_channel_at_once, shuffle_as_conv]
  largest_kernel: 7  # of a pool; a larger mean is a depthwise Conv
  largest_stride: 7
  largest_filter: 1536
  rates:
    - {ops: [Conv], when: {group: {min: 2}, "input[1].shape[1]": {multiple_of: 8}},  # cut, and joined again
       cycles: {start: 251, compute: 0.994, read: 0.0356, write: 0.08, weight: 0.000132}, error: 0.20}
    - {ops: [Conv], when: {dilations: {max: 2}}, overlap: true,
       cycles: {compute: 1.01, read: 0.0434, write: 0.0412, weight: 0.042}, error: 0.02}
    - {ops: [Conv], overlap: true,
       cycles: {start: 103, compute: 1.1, read: 0.0673, write: 0.025, weight: 0.0251}, error: 0.36}
    - {ops: [ConvTranspose, DepthToSpace], overlap: true,
       cycles: {start: 154, compute: 1.01, read: 0.0424, write: 0.0424, weight: 0.0424}, error: 0.01}
    - {ops: [Gemm, MatMul], overlap: true,
       cycles: {start: 162, compute: 1.62, read: 0.0792, write: 0.1}, error: 0.07}
    - {when: {input.producer: [none], input.rank: [4], "input.shape[1]": {max: 4}},  # through a 1x1 Conv first
       cycles: {read: 0.165}, error: 0.18}
    - {ops: [AveragePool], when: {kernel_shape: {max: 7}},
       cycles: {read: 0.0421}, error: 0.04}
    - {ops: [AveragePool], overlap: true,
       cycles: {compute: 0.988, read: 0.0212, write: 0.0212, weight: 0.0424}, error: 0.02}
    - {ops: [GlobalAveragePool, ReduceMean], overlap: true,
       cycles: {compute: 0.869, read: 0.0583, weight: 0.0424}, error: 0.17}
    - {ops: [MaxPool], when: {kernel_shape: {min: 8}},
       cycles: {read: 0.0889}, error: 0.12}
    - {ops: [MaxPool, Resize], cycles: {compute: 0.0115, read: 0.0435, write: 0.000139}, error: 0.13}
    - {ops: [Concat, Pad, Slice, Split], cycles: {start: 7.72, read: 0.0287, write: 0.0106}, error: 0.09}
    - {ops: [Flatten, Reshape, Squeeze, Unsqueeze], cycles: {read: 0.0344}, error: 0.24}
    - {ops: [Transpose], cycles: {read: 0.0106, write: 0.0293}, error: 0.38}
    - {ops: [Add, Clip, HardSigmoid, Max, Mul, Relu, Sigmoid, Sub, Tanh], cycles: {read: 0.0485}, error: 0.23}
    - {ops: [input, output], when: {input.rank: {none_of: [4]}},
       cycles: {read: 0.0106, write: 0.0299}, error: 0.01}
    - {cycles: {compute: 0.774, read: 0.0433}, error: 0.31}

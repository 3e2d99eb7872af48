format: 1
name: rk3566
description: Rockchip RK3566 and RK3568
evidence: vendor_compiler
sweep: {agreed: 284, probes: 287}
vendor: {name: rknn, platform: rk3566}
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
    input_w: {max: 16382}
  - {<<: *conv, kernel_h: [1], input_w: any}
  - {<<: *conv, dilation: {max: 64}, input_h: {max: 512}, input_w: {max: 512}}
conv1d:
  - &conv1d {kernel: {max: 64}, stride: *strides, dilation: {max: 31}}
  - {<<: *conv1d, dilation: {max: 64}, input_w: {max: 1000}}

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

fuses: [gelu, channel_norm]
other_ops: unknown
ops:
  # Windows
  AveragePool:
    npu_if:
      - {count_include_pad: true}
      - {pads: [0], ceil_mode: false}
  ConvTranspose:
    npu_if: {strides: [1, 2, 4, 8, 16]}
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
  Sqrt: true
  Mul: &narrow
    legal_if: [{"output.shape[3]": *side}, {"output.shape[2]": [1], "output.shape[3]": {max: 16383}}]
  Add:  # the toolkit crashes on the sum of two heads that read one vector, which a profile cannot tell from two vectors
    legal_if:
      - {output.rank: &no_matrix {none_of: [2]}, "output.shape[3]": *side}
      - {output.rank: *no_matrix, "output.shape[2]": [1], "output.shape[3]": {max: 16383}}
      - {output.rank: [2], "output.shape[0]": {min: 2}}
      - {output.rank: [2], "input[0].maker": &no_product {none_of: [Gemm, MatMul]}}
      - {output.rank: [2], "input[1].maker": *no_product}
      - {output.rank: [2], "input[0].producer": &no_head {none_of: [Add, Gemm, MatMul]}}
      - {output.rank: [2], "input[1].producer": *no_head}
  Sub: *narrow
  Sum: *narrow
  Div: {npu_if: [{"input[0].constant": false}, {"broadcast[0]": [none]}]}
  Pow: {npu_if: {"input[1].value": [0, 1, 2, 3, 0.5, -0.5], "input[1].size": [1]}}
  Max: {npu_if: [{inputs.constant: false, output.rank: [4]}, {broadcast: [none], output.rank: [4]}]}

  # Reductions and normalizations
  BatchNormalization: true
  # Along other axes, these need a Transpose.
  CumSum: &on_channels {npu_if: {axes: [1]}}
  ReduceL2: *on_channels
  ReduceSum: *on_channels
  ReduceMean: {npu_if: [{"axes[0]": [0, 1]}, {"axes[0]": [2], "axes[-1]": [-1]}]}
  LpNormalization: true
  InstanceNormalization: {npu_if: {input.rank: {max: 3}}}
  LayerNormalization:  # the toolkit crashes where it has to supply a default
    legal_if: {defaults: {none_of: [axis, epsilon]}, "axes[0]": [-1, -2]}
    npu_if: {input.rank: {max: 3}}

  # Products
  Gemm: true
  LSTM: true
  GRU: true
  MatMul: {npu_if: {inputs.rank: {max: 3}}}

  # Moving data
  Concat: *narrow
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
    legal_if: {"input.shape[2]": *side, "input.shape[3]": *side}
    npu_if:
      - {mode: [nearest], scale: {multiple_of: 0.25}}
      - {scale: {multiple_of: 1}, coordinate_transformation_mode: &unaligned {none_of: [align_corners]}}
      - {scale: [0.125, 0.25, 0.5, 1, 2, 4, 8], coordinate_transformation_mode: *unaligned}
      - {input.positions: [1]}
  Reshape: &reshapes
    npu_if:
      - {"output.shape[1]": {same_as: "input.shape[1]"}, output.rank: {same_as: input.rank}}
      - output.positions: {same_as: input.positions}
        output.rank: {same_as: input.rank}
        "input.shape[1]": {multiple_of: 8}
        "output.shape[1]": {multiple_of: 8}
      - {input.positions: [1], output.positions: [1]}
  Flatten: *reshapes
  Squeeze: *reshapes
  Unsqueeze: *reshapes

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
  Einsum: host
  Hardmax: host
  Softmax: host
  Transpose: host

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

array: {input_lanes: 16, output_lanes: 8, depthwise: channels, depthwise_lanes: 32}
memory: {element_bytes: 2, bytes_per_cycle: 6.5}
cost:
  error: 0.01
  node_penalty: 500  # chosen by trial: the toolkit's build time grows much faster than the graph
  reshape_moves_data: true
  stacked_channels: 8  # as on the RK3588

timing:
  tile: {channels: 4}
  positions: 16
  least_passes: 2
  fused: [Add, BatchNormalization, Clip, HardSwish, LeakyRelu, Mul, PRelu, Relu, Sigmoid]
  habits:
    [depth_as_channels, groups_as_dense, concat_as_sum, transposed_by_zeros, one_channel_at_once, shuffle_as_conv]
  largest_kernel: 7  # of a pool; a larger mean is a depthwise Conv
  largest_stride: 7
  rates:
    - {ops: [Conv], when: {group: {min: 2}, "input[1].shape[1]": {multiple_of: 4}},  # cut, and joined again
       cycles: {start: 810, compute: 0.928, read: 0.0385, write: 0.0743, weight: 0.000132}, error: 0.60}
    - {ops: [Conv], when: {dilations: {max: 2}}, overlap: true,
       cycles: {start: 4.8, compute: 1.01, read: 0.155, write: 0.151, weight: 0.149}, error: 0.01}
    - {ops: [Conv], overlap: true,
       cycles: {start: 638, compute: 1.04, read: 0.179, write: 0.123, weight: 0.288}, error: 0.08}
    - {ops: [ConvTranspose, DepthToSpace], overlap: true,
       cycles: {start: 108, compute: 1.01, read: 0.154, write: 0.154, weight: 0.154}, error: 0.01}
    - {ops: [Gemm, MatMul], overlap: true,
       cycles: {compute: 1, read: 0.154, write: 0.154, weight: 0.154}, error: 1.72}
    - {when: {input.producer: [none], input.rank: [4], "input.shape[1]": {max: 4}},  # through a 1x1 Conv first
       cycles: {read: 0.273}, error: 0.50}
    - {ops: [AveragePool], when: {kernel_shape: {max: 7}},
       cycles: {read: 0.0407, write: 0.000703}, error: 0.41}
    - {ops: [AveragePool], overlap: true,
       cycles: {start: 91.5, compute: 0.999, read: 0.168, write: 0.154, weight: 0.154}, error: 0.01}
    - {ops: [GlobalAveragePool, ReduceMean], overlap: true,
       cycles: {start: 542, compute: 1.09, read: 0.0597, weight: 0.154}, error: 0.54}
    - {ops: [MaxPool], when: {kernel_shape: {min: 8}},
       cycles: {compute: 0.00621, read: 0.0844}, error: 0.33}
    - {ops: [MaxPool, Resize], cycles: {start: 299, compute: 0.122, read: 0.0385, write: 0.0136}, error: 0.36}
    - {ops: [Concat, Pad, Slice, Split], cycles: {start: 181, read: 0.0385, write: 0.00772}, error: 0.20}
    - {ops: [Flatten, Reshape, Squeeze, Unsqueeze], cycles: {read: 0.0385}, error: 1.42}
    - {ops: [Transpose], cycles: {read: 0.0106, write: 0.0293}, error: 1.72}
    - {ops: [Add, Clip, HardSigmoid, Max, Mul, Relu, Sigmoid, Sub, Tanh], cycles: {read: 0.0385}, error: 0.80}
    - {ops: [input, output], when: {input.rank: {none_of: [4]}},
       cycles: {read: 0.0385}, error: 0.12}
    - {cycles: {compute: 5.02, read: 0.0401, write: 0.000271}, error: 0.23}

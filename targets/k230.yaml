format: 1
name: k230
description: Kendryte K230
evidence: vendor_compiler
sweep: {probes: 287, agreed: 283}
vendor: {name: nncase, platform: k230, quantize: true}
sdk_version: nncase 2.11.0
sources:
  - kendryte/k230_docs at 5c9cc5f, en/00_hardware/K230_datasheet.md, section 1.2.2
  - kendryte/nncase at v2.11.0, src/Nncase.Importer/Onnx/OnnxImporter.cs and Einsum.cs
  - trial compiles with nncase 2.11.0, in 8 bits

# The device computes in int8 and int16. `dtypes` is left out because nncase quantizes float models itself.
# Unknown, and so left out: the opset, symbolic sizes, the multiplier array, buffers and the weight format.
# Not expressible: nncase takes 1-D pools and ConvTransposes as they are.
tensor:
  rank: {max: 4}  # nncase refuses 3-D networks, and builds batched 2-D ones

# The datasheet lists these operators and gives no limits. nncase splits large kernels itself.
conv: true
conv1d: true
conv_transpose: true
conv_transpose1d: true
pool: &pool
  dilation: [1]  # nncase builds others, and gives a result of the wrong size
pool1d: *pool

# nncase takes 0.6 s or more for each Conv, and longer the more there are. The figure is chosen, not measured:
# it puts the size of the graph before nearly everything else.
cost: {node_penalty: 1000000000, single_sums: true}

# The importer refuses the rest, such as LayerNormalization, Gelu, GRU, GridSample and control flow.
other_ops: false
ops:
  # Products, pools and reductions
  BatchNormalization: true
  Gemm: true
  GlobalAveragePool: true
  GlobalMaxPool: true
  LSTM: true
  MatMul: true
  ReduceL1: &reduce
    npu_if:  # over the channels, or over the whole plane
      - {input.rank: [4], axes: [1]}
      - {input.rank: [4], "axes[0]": [2], "axes[-1]": [3]}
  ReduceMax: *reduce
  ReduceMean: *reduce
  ReduceMin: *reduce
  ReduceSum: *reduce
  Einsum:  # The importer knows these patterns, in any letters.
    unknown: true
    legal_if: {equation: ["i,j->ij", "ibh,hnd->ibnd", "ibnd,jbnd->bnij", "bnij,jbnd->ibnd", "ibnd,hnd->ibh"]}

  # Moving data
  Pad: {npu_if: {mode: [constant]}}
  Resize: {legal_if: {mode: [nearest, linear]}}  # Linear was inaccurate in nncase's simulator.
  Transpose: true

  # Elementwise
  Div: {npu_if: &by_number {"input[1].constant": true, "broadcast[1]": [scalar, channel]}}
  Max: &bound {npu_if: [*by_number, {input.constant: true, "broadcast[0]": [scalar, channel]}]}
  Min: *bound
  Sub: {npu_if: [{computed_inputs: [2]}, {"broadcast[1]": [scalar, channel]}, {"broadcast[0]": [scalar, channel]}]}
  Abs: true
  Acos: true
  Add: true
  Asin: true
  Clip: true
  Elu: true
  HardSigmoid: true
  HardSwish: true
  LeakyRelu: true
  Mul: true
  Neg: true
  PRelu: true
  Relu: true
  Sigmoid: true
  Sum: true
  Tanh: true

  # These build, but not with the dumps that show where they run.
  Erf: unknown
  LRN: unknown

  # On the CPU
  Acosh: host
  And: host
  ArgMax: host
  ArgMin: host
  Asinh: host
  Cast: host
  Ceil: host
  Celu: host
  Concat: host
  ConstantOfShape: host
  Cos: host
  Cosh: host
  CumSum: host
  DepthToSpace: host
  Equal: host
  Exp: host
  Expand: host
  Flatten: host
  Floor: host
  Gather: host
  GatherElements: host
  GatherND: host
  Greater: host
  GreaterOrEqual: host
  Hardmax: host
  InstanceNormalization: host
  Less: host
  LessOrEqual: host
  Log: host
  LogSoftmax: host
  LpNormalization: host
  Mod: host
  Not: host
  OneHot: host
  Or: host
  Pow: host
  RandomNormal: host
  RandomNormalLike: host
  RandomUniform: host
  RandomUniformLike: host
  Range: host
  ReduceL2: host
  ReduceLogSum: host
  ReduceLogSumExp: host
  ReduceProd: host
  ReduceSumSquare: host
  Reshape: host
  ReverseSequence: host
  Round: host
  ScatterND: host
  Selu: host
  Sign: host
  Sin: host
  Sinh: host
  Slice: host
  Softmax: host
  Softplus: host
  Softsign: host
  SpaceToDepth: host
  Split: host
  Sqrt: host
  Squeeze: host
  Tile: host
  TopK: host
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

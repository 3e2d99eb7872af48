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
  - &conv
    dilation: [1]
    input_w: &length {max: 65536}
    products: [{of: [kernel_h, kernel_w], max: 2304}]
    require: &within [pad_within_kernel]  # with more padding, many are computed wrongly
  - {<<: *conv, dilation: any, stride: [1]}
  - {<<: *conv, dilation: any, group_in_channels: {min: 2}}  # a depthwise Conv cannot both stride and dilate
conv1d:
  - {dilation: [1], input_w: *length}
  - {stride: [1], input_w: *length}
  - {group_in_channels: {min: 2}, input_w: *length}
  - {dilation: [1], stride: {min: 2}}
conv3d:
  - {dilation: [1], require: *within}
  - {stride_h: [1], stride_w: [1], require: *within}
conv_transpose: true
conv_transpose1d: true
pool: true
pool1d: true
conv_transpose3d: true
pool3d: true

fuses: [gelu, unit_axis]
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
      - {<<: *three, count_include_pad: false, strides: [1], "input.shape[1]": &whole_tile {min: 32}}
      - {<<: *five, count_include_pad: false, strides: [1], "input.shape[1]": *whole_tile}
      - {<<: *three, count_include_pad: false, input.rank: [5]}
      - {<<: *five, count_include_pad: false, input.rank: [5]}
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
  PRelu: {legal_if: [{input.rank: {max: 4}}, {input.producer: [none]}]}  # or the build fails for want of memory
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

avoid:
  # These take many times the cycles that the rates predict.
  - {ops: [DepthToSpace], when: {"output.shape[1]": {max: 31}}}
  - ops: [Reshape]
    when: {input.maker: [Conv], input.rank: [4], "input.shape[1]": {min: 256}, "output.shape[1]": {max: 31}}
  # onnxruntime moves a Pad into the window after it, which undoes a rewrite that was to keep its pads small.
  - {ops: [AveragePool, Conv], when: {input.producer: [Pad]}}

array: {input_lanes: 32, output_lanes: 32, depthwise: channels}  # a dense Conv makes about two passes a cycle
memory: {element_bytes: 2, bytes_per_cycle: 32, channels_last: true}
cost:
  node_penalty: 4000  # chosen by trial: the rates make small nodes seem cheaper than they are
  host_penalty: 400000  # chosen: each part of a model pays for its own inputs and outputs
  error: 0.15
  reshape_moves_data: true
  stacked_channels: 32

timing:
  tile: {channels: 32, rows: 8, columns: 4}
  fused: [BatchNormalization, Clip, Relu]
  habits: [patches_as_channels]
  largest_kernel: 7
  rates:
    - {ops: [Conv], when: {input.rank: [5], "input[1].shape[1]": [1], group: {min: 2}},
       cycles: {start: 1140, compute: 0.0929, read: 0.076, write: 0.145, weight: 1.93}, error: 0.30}
    - {ops: [Conv], when: {input.rank: [5], kernel_shape: {min: 5}},
       cycles: {start: 138000, read: 0.399, weight: 0.294}, error: 0.80}
    - {ops: [Conv], when: {input.rank: [5]},
       cycles: {start: 10000, compute: 0.297, read: 0.047, weight: 0.0332}, error: 0.31}
    - {ops: [Conv], when: [{input.rank: [3], kernel_shape: [1]}, {input.rank: [4], "input.shape[2]": [1], kernel_shape: [1]}],
       cycles: {start: 5070, read: 0.00781, write: 0.0177, weight: 0.0418}, error: 0.18}
    - {ops: [Conv], when: [{input.rank: [3], strides: [1]}, {input.rank: [4], "input.shape[2]": [1], strides: [1]}],
       cycles: {start: 2040, compute: 0.147, read: 0.049, write: 0.0186}, error: 0.61}
    - {ops: [Conv], when: [{input.rank: [3]}, {"input.shape[2]": [1]}],
       cycles: {start: 11700, compute: 0.888, read: 0.017, weight: 0.0169}, error: 0.64}
    - {ops: [Conv], when: {kernel_shape: {max: 7}, "input[1].shape[1]": [1], group: {min: 2}, strides: [1], dilations: [1]},
       cycles: {compute: 0.239, read: 0.00781}, error: 0.18}
    - {ops: [Conv], when: {kernel_shape: {max: 7}, "input[1].shape[1]": [1], group: {min: 2}, strides: [1]},
       cycles: {start: 155, read: 0.00781, write: 0.108}, error: 1.41}
    - {ops: [Conv], when: {kernel_shape: {max: 8}, "input.shape[1]": [1], strides: [1], dilations: [1]},
       cycles: {start: 6260, compute: 0.172, read: 0.00781, weight: 1.06}, error: 0.18}
    - {ops: [Conv], when: {kernel_shape: {max: 8}, "input.shape[1]": {max: 4}, input.positions: {max: 4096}, strides: [1]},
       cycles: {start: 112, compute: 0.23, read: 0.0641, weight: 0.0819}, error: 0.20}
    - {ops: [Conv], when: {kernel_shape: {max: 8}, "input.shape[1]": {max: 4}, strides: [1], dilations: [1]},
       cycles: {start: 26200, compute: 0.126, read: 0.00781, write: 0.00321, weight: 3.96}, error: 0.18}
    - {ops: [Conv], when: {kernel_shape: {max: 8}, strides: [1], dilations: [1]},
       cycles: {start: 845, compute: 0.188, read: 0.00781, write: 0.0233, weight: 0.0296}, error: 0.38}
    - {ops: [Conv], when: {kernel_shape: {max: 8}, strides: [1]},
       cycles: {start: 2950, read: 0.00781, write: 0.215, weight: 0.045}, error: 0.18}
    - {ops: [Conv], when: {"input.shape[1]": [3], kernel_shape: {max: 9}, strides: [1]},
       cycles: {start: 28700, read: 0.297}, error: 0.19}
    - {ops: [Conv], when: {"input.shape[1]": [1], strides: [1]},
       cycles: {start: 188000, compute: 0.839, read: 0.011}, error: 0.18}
    - {ops: [Conv], when: {"input.shape[1]": {max: 4}, strides: [1]},
       cycles: {start: 51100, compute: 0.706, read: 0.452, weight: 3.71}, error: 0.22}
    - {ops: [Conv], when: {strides: [1]},
       cycles: {start: 71500, read: 0.00781, write: 1.16}, error: 0.35}
    - {ops: [Conv], when: {"input.shape[1]": {max: 4}, kernel_shape: {max: 3}},
       cycles: {start: 4190, compute: 0.424, read: 0.0396}, error: 0.20}
    - {ops: [Conv], when: {"input.shape[1]": [1], strides: [2]},
       cycles: {start: 7250, compute: 0.554, read: 0.0208}, error: 0.23}
    - {ops: [Conv], when: {"input.shape[1]": {max: 4}, strides: [2]},
       cycles: {start: 3960, compute: 0.598, read: 0.0531}, error: 0.19}
    - {ops: [Conv], when: {"input.shape[1]": {max: 4}},
       cycles: {start: 1140, compute: 0.038, read: 0.0776, write: 0.0533}, error: 0.70}
    - {ops: [Conv], cycles: {start: 9900, compute: 0.744, read: 0.00781, write: 0.0102, weight: 0.0291}, error: 0.38}
    - {ops: [ConvTranspose], when: {input.rank: [5]},
       cycles: {start: 40400, compute: 3.86, read: 0.00781, write: 0.09, weight: 0.227}, error: 0.37}
    - {ops: [ConvTranspose], cycles: {compute: 0.471, read: 0.0267, write: 0.0284, weight: 0.172}, error: 0.18}
    - {ops: [Gemm, MatMul], cycles: {start: 23400, compute: 2.47, read: 0.102, weight: 2.58}, error: 0.18}
    - {ops: [AveragePool, MaxPool], when: {input.rank: [3, 5]},
       cycles: {start: 8510, compute: 0.00479, read: 0.0867, weight: 0.02}, error: 4.83}
    - {ops: [AveragePool, MaxPool], when: {strides: {min: 2}},
       cycles: {start: 11900, read: 0.0252, weight: 0.02}, error: 1.91}
    - {ops: [MaxPool], when: {"kernel_shape[0]": [1]},
       cycles: {start: 948, read: 0.0911, weight: 0.02}, error: 0.82}
    - {ops: [MaxPool], when: {"kernel_shape[1]": [1]},
       cycles: {start: 337000, compute: 7.98, read: 0.00781, weight: 0.02}, error: 0.18}
    - {ops: [MaxPool], when: {kernel_shape: {max: 9}},
       cycles: {start: 42000, compute: 0.232, read: 0.00781, weight: 0.02}, error: 0.70}
    - {ops: [AveragePool], when: {kernel_shape: {max: 9}},
       cycles: {start: 38200, compute: 0.122, read: 0.0595, weight: 0.02}, error: 1.34}
    - {ops: [AveragePool, MaxPool], cycles: {start: 85600, read: 0.00781, weight: 0.02}, error: 4.25}
    - {ops: [GlobalAveragePool, ReduceMean], cycles: {read: 0.00781}, error: 1.57}
    - {ops: [Resize], cycles: {start: 4940, read: 0.00781, write: 0.0591}, error: 0.56}
    - {ops: [Concat, Pad, Slice, Split], when: {"inputs.shape[1]": {max: 4}, steps: [1]},
       cycles: {compute: 0.5, read: 0.00781, write: 0.0824}, error: 0.39}
    - {ops: [Slice, Split], when: {axes: [1], steps: [1]},
       cycles: {start: 624, read: 0.00781, write: 0.0185}, error: 0.18}
    - {ops: [Slice, Split], when: {steps: [1]},
       cycles: {read: 0.00781}, error: 0.18}
    - {ops: [Slice], cycles: {start: 8350, read: 0.00781, write: 0.346}, error: 1.34}
    - {ops: [Concat], when: {axes: [1]},
       cycles: {read: 0.00781}, error: 0.32}
    - {ops: [Concat], cycles: {read: 0.00781}, error: 2.33}
    - {ops: [Pad], cycles: {start: 2830, read: 0.00781, write: 0.196}, error: 0.23}
    - {ops: [DepthToSpace], cycles: {start: 4620, compute: 0.127, read: 0.00781, write: 0.0207}, error: 0.67}
    - {ops: [SpaceToDepth], when: {"input.shape[1]": [1], blocksize: [2]},
       cycles: {compute: 0.5, read: 0.404}, error: 0.18}
    - {ops: [SpaceToDepth], when: {"input.shape[1]": {max: 4}, blocksize: [2]},
       cycles: {compute: 0.5, read: 0.00781}, error: 0.18}
    - {ops: [SpaceToDepth], when: {"input.shape[1]": {max: 4}},
       cycles: {start: 3530, compute: 0.5, read: 0.00781}, error: 0.47}
    - {ops: [SpaceToDepth], cycles: {start: 4340, read: 0.103}, error: 0.44}
    - {ops: [Transpose], when: [{"input.shape[1]": {max: 4}}, {"output.shape[1]": {max: 4}}],
       cycles: {read: 0.00866, write: 0.028}, error: 1.02}
    - {ops: [Transpose], when: {"perm[1]": [1]},
       cycles: {start: 3440, read: 0.00781}, error: 0.18}
    - {ops: [Transpose], cycles: {start: 5860, read: 0.107, write: 0.0223}, error: 0.56}
    - {ops: [Flatten, Reshape, Squeeze, Unsqueeze], when: {"output.shape[1]": {same_as: "input.shape[1]"}},
       cycles: {start: 7200, read: 0.181}, error: 0.57}
    - {ops: [Reshape], when: {input.rank: [5], "input.shape[2]": {min: 2}, input.producer: {none_of: [none]}},  # a guess
       cycles: {start: 20000, read: 0.3, write: 0.3}, error: 1.72}
    - {ops: [Flatten, Reshape, Squeeze, Unsqueeze], when: {"input.shape[1]": {max: 64}},
       cycles: {start: 7750, read: 0.00785, write: 0.0919}, error: 0.97}
    - {ops: [Flatten, Reshape, Squeeze, Unsqueeze], cycles: {start: 41800, read: 0.0159, write: 0.363}, error: 0.20}
    - {ops: [Add, Max, Mul, Sub], when: {input.positions: {max: 512}},
       cycles: {read: 0.0153, write: 0.0787}, error: 0.33}
    - {ops: [Add, Max, Mul, Sub], cycles: {start: 2470, read: 0.00781, write: 0.0189}, error: 1.63}
    - {ops: [Clip, HardSigmoid, Relu, Sigmoid, Tanh], cycles: {start: 1180, read: 0.00781}, error: 0.47}
    - {ops: [input], when: {input.rank: [3]},
       cycles: {read: 0.00781, write: 0.163}, error: 0.27}
    - {ops: [input], when: {"input.shape[1]": [1]},
       cycles: {start: 629, read: 0.00781}, error: 0.24}
    - {ops: [input], when: {"input.shape[1]": {max: 4}},
       cycles: {start: 4720, read: 0.00781, write: 0.144}, error: 0.18}
    - {ops: [input], when: {"input.shape[-1]": {max: 32}},
       cycles: {start: 4830, read: 0.00781, write: 0.577}, error: 0.18}
    - {ops: [input], cycles: {start: 4970, read: 0.125, write: 0.105}, error: 0.18}
    - {ops: [output], when: {input.rank: [3]},
       cycles: {read: 0.00781}, error: 0.18}
    - {ops: [output], when: {"input.shape[-1]": {max: 32}},
       cycles: {start: 2960, read: 0.0533, write: 0.244}, error: 0.20}
    - {ops: [output], cycles: {start: 5810, read: 0.00781, write: 0.081}, error: 0.18}
    - {cycles: {start: 4340, read: 0.228}, error: 1.44}

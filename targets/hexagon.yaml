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
  # onnxruntime moves a Pad into the window after it, which undoes a rewrite that was to keep its pads small.
  - {ops: [AveragePool, Conv], when: {input.producer: [Pad]}}

array: {input_lanes: 32, output_lanes: 32, depthwise: channels}  # a dense Conv makes about two passes a cycle
memory: {element_bytes: 2, bytes_per_cycle: 32, channels_last: true}
cost:
  host_penalty: 400000  # chosen: each part of a model pays for its own inputs and outputs
  error: 0.14
  reshape_moves_data: true
  stacked_channels: 32

timing:
  tile: {channels: 32, rows: 8, columns: 4}
  fused: [BatchNormalization, Clip, Relu]
  habits: [patches_as_channels]
  largest_kernel: 7
  rates:
    - {ops: [Conv], when: {input.rank: [5], "input[1].shape[1]": [1], group: {min: 2}},
       cycles: {start: 3100, compute: 0.0368, read: 0.0782, write: 0.142, weight: 2.04}, error: 0.26}
    - {ops: [Conv], when: {input.rank: [5], kernel_shape: {min: 5}},
       cycles: {start: 142000, read: 0.369, weight: 0.296}, error: 0.81}
    - {ops: [Conv], when: {input.rank: [5]},
       cycles: {start: 9770, compute: 0.324, read: 0.0435, weight: 0.0309}, error: 0.31}
    - {ops: [Conv], when: [{input.rank: [3], kernel_shape: [1]}, {input.rank: [4], "input.shape[2]": [1], kernel_shape: [1]}],
       cycles: {start: 5150, compute: 0.0825, read: 0.00781, write: 0.0162, weight: 0.0402}, error: 0.18}
    - {ops: [Conv], when: [{input.rank: [3], strides: [1]}, {input.rank: [4], "input.shape[2]": [1], strides: [1]}],
       cycles: {start: 1680, compute: 0.153, read: 0.0506, write: 0.0174}, error: 0.61}
    - {ops: [Conv], when: [{input.rank: [3]}, {"input.shape[2]": [1]}],
       cycles: {start: 11900, compute: 0.855, read: 0.0178, weight: 0.0302}, error: 0.63}
    - {ops: [Conv], when: {kernel_shape: {max: 7}, "input[1].shape[1]": [1], group: {min: 2}, strides: [1], dilations: [1]},
       cycles: {compute: 0.276, read: 0.00781}, error: 0.18}
    - {ops: [Conv], when: {kernel_shape: {max: 7}, "input[1].shape[1]": [1], group: {min: 2}, strides: [1]},
       cycles: {start: 663, read: 0.00781, write: 0.108}, error: 1.07}
    - {ops: [Conv], when: {kernel_shape: {max: 8}, "input.shape[1]": [1], strides: [1], dilations: [1]},
       cycles: {start: 6640, compute: 0.197, read: 0.00783, weight: 0.637}, error: 0.18}
    - {ops: [Conv], when: {kernel_shape: {max: 8}, "input.shape[1]": {max: 4}, input.positions: {max: 4096}, strides: [1]},
       cycles: {start: 207, compute: 0.228, read: 0.0657, weight: 0.0321}, error: 0.19}
    - {ops: [Conv], when: {kernel_shape: {max: 8}, "input.shape[1]": {max: 4}, strides: [1], dilations: [1]},
       cycles: {start: 27300, compute: 0.106, read: 0.0115, weight: 4.71}, error: 0.18}
    - {ops: [Conv], when: {kernel_shape: {max: 8}, strides: [1], dilations: [1]},
       cycles: {start: 1010, compute: 0.199, read: 0.0156, write: 0.0146, weight: 0.0232}, error: 0.37}
    - {ops: [Conv], when: {kernel_shape: {max: 8}, strides: [1]},
       cycles: {start: 3130, read: 0.00781, write: 0.209, weight: 0.0479}, error: 0.18}
    - {ops: [Conv], when: {"input.shape[1]": [3], kernel_shape: {max: 9}, strides: [1]},
       cycles: {start: 28500, read: 0.298}, error: 0.18}
    - {ops: [Conv], when: {"input.shape[1]": [1], strides: [1]},
       cycles: {start: 170000, compute: 0.892, read: 0.0512}, error: 0.18}
    - {ops: [Conv], when: {"input.shape[1]": {max: 4}, strides: [1]},
       cycles: {start: 51900, compute: 0.713, read: 0.441, weight: 3.8}, error: 0.22}
    - {ops: [Conv], when: {strides: [1]},
       cycles: {start: 71100, compute: 0.00687, read: 0.00781, write: 1.17}, error: 0.34}
    - {ops: [Conv], when: {"input.shape[1]": {max: 4}, kernel_shape: {max: 3}},
       cycles: {start: 4060, compute: 0.367, read: 0.042}, error: 0.20}
    - {ops: [Conv], when: {"input.shape[1]": [1], strides: [2]},
       cycles: {start: 7030, compute: 0.538, read: 0.0228}, error: 0.23}
    - {ops: [Conv], when: {"input.shape[1]": {max: 4}, strides: [2]},
       cycles: {start: 4120, compute: 0.594, read: 0.0535}, error: 0.19}
    - {ops: [Conv], when: {"input.shape[1]": {max: 4}},
       cycles: {start: 1110, compute: 0.0384, read: 0.0786, write: 0.0543}, error: 0.69}
    - {ops: [Conv], cycles: {start: 11300, compute: 0.74, read: 0.00781, write: 0.00508, weight: 0.0246}, error: 0.39}
    - {ops: [ConvTranspose], when: {input.rank: [5]},
       cycles: {start: 39900, compute: 3.89, read: 0.00781, write: 0.101, weight: 0.218}, error: 0.37}
    - {ops: [ConvTranspose], cycles: {compute: 0.462, read: 0.0374, write: 0.0291, weight: 0.12}, error: 0.24}
    - {ops: [Gemm, MatMul], cycles: {start: 23500, compute: 2.58, read: 0.0997, weight: 2.55}, error: 0.18}
    - {ops: [AveragePool, MaxPool], when: {input.rank: [3, 5]},
       cycles: {start: 9630, compute: 0.00495, read: 0.0843, weight: 0.02}, error: 4.72}
    - {ops: [AveragePool, MaxPool], when: {strides: {min: 2}},
       cycles: {start: 14000, read: 0.0211, weight: 0.02}, error: 1.82}
    - {ops: [MaxPool], when: {"kernel_shape[0]": [1]},
       cycles: {start: 1090, read: 0.0892, weight: 0.02}, error: 0.82}
    - {ops: [MaxPool], when: {"kernel_shape[1]": [1]},
       cycles: {start: 337000, compute: 7.98, read: 0.00781, weight: 0.02}, error: 0.18}
    - {ops: [MaxPool], when: {kernel_shape: {max: 9}},
       cycles: {start: 41900, compute: 0.232, read: 0.00781, weight: 0.02}, error: 0.69}
    - {ops: [AveragePool], when: {kernel_shape: {max: 9}},
       cycles: {start: 40400, compute: 0.121, read: 0.056, weight: 0.02}, error: 1.29}
    - {ops: [AveragePool, MaxPool], cycles: {start: 85500, read: 0.00781, weight: 0.02}, error: 4.31}
    - {ops: [GlobalAveragePool, ReduceMean], cycles: {read: 0.00781}, error: 1.68}
    - {ops: [Resize], cycles: {start: 4980, read: 0.00781, write: 0.0592}, error: 0.55}
    - {ops: [Concat, Pad, Slice, Split], when: {"inputs.shape[1]": {max: 4}, steps: [1]},
       cycles: {compute: 0.5, read: 0.00781, write: 0.0717}, error: 0.36}
    - {ops: [Slice, Split], when: {axes: [1], steps: [1]},
       cycles: {start: 556, read: 0.00849, write: 0.0144}, error: 0.18}
    - {ops: [Slice, Split], when: {steps: [1]},
       cycles: {read: 0.00781}, error: 0.20}
    - {ops: [Slice], cycles: {start: 6760, read: 0.00781, write: 0.347}, error: 1.42}
    - {ops: [Concat], when: {axes: [1]},
       cycles: {read: 0.00781}, error: 0.33}
    - {ops: [Concat], cycles: {read: 0.00781}, error: 2.19}
    - {ops: [Pad], cycles: {start: 3490, read: 0.00781, write: 0.193}, error: 0.23}
    - {ops: [DepthToSpace], cycles: {start: 7090, compute: 0.181, read: 0.00781, write: 0.0142}, error: 0.69}
    - {ops: [SpaceToDepth], when: {"input.shape[1]": [1], blocksize: [2]},
       cycles: {compute: 0.5, read: 0.387}, error: 0.18}
    - {ops: [SpaceToDepth], when: {"input.shape[1]": {max: 4}, blocksize: [2]},
       cycles: {compute: 0.5, read: 0.00781}, error: 0.18}
    - {ops: [SpaceToDepth], when: {"input.shape[1]": {max: 4}},
       cycles: {start: 3340, compute: 0.5, read: 0.00781}, error: 0.44}
    - {ops: [SpaceToDepth], cycles: {start: 4720, read: 0.0929, write: 0.00144}, error: 0.45}
    - {ops: [Transpose], when: [{"input.shape[1]": {max: 4}}, {"output.shape[1]": {max: 4}}],
       cycles: {read: 0.00781, write: 0.0275}, error: 0.78}
    - {ops: [Transpose], when: {"perm[1]": [1]},
       cycles: {start: 1520, read: 0.00781}, error: 0.19}
    - {ops: [Transpose], cycles: {start: 6810, read: 0.0994, write: 0.0257}, error: 0.55}
    - {ops: [Flatten, Reshape, Squeeze, Unsqueeze], when: {"output.shape[1]": {same_as: "input.shape[1]"}},
       cycles: {start: 7240, read: 0.178}, error: 0.53}
    - {ops: [Flatten, Reshape, Squeeze, Unsqueeze], when: {"input.shape[1]": {max: 64}},
       cycles: {start: 8370, read: 0.0642, write: 0.0707}, error: 0.96}
    - {ops: [Flatten, Reshape, Squeeze, Unsqueeze], cycles: {start: 45300, read: 0.00781, write: 0.322}, error: 0.25}
    - {ops: [Add, Max, Mul, Sub], when: {input.positions: {max: 512}},
       cycles: {read: 0.00784, write: 0.085}, error: 0.33}
    - {ops: [Add, Max, Mul, Sub], cycles: {start: 2370, read: 0.00781, write: 0.0184}, error: 1.68}
    - {ops: [Clip, HardSigmoid, Relu, Sigmoid, Tanh], cycles: {start: 1050, read: 0.00781}, error: 0.64}
    - {ops: [input], when: {input.rank: [3]},
       cycles: {read: 0.00781, write: 0.158}, error: 0.34}
    - {ops: [input], when: {"input.shape[1]": [1]},
       cycles: {start: 461, read: 0.00781}, error: 0.31}
    - {ops: [input], when: {"input.shape[1]": {max: 4}},
       cycles: {start: 4540, read: 0.00781, write: 0.142}, error: 0.18}
    - {ops: [input], when: {"input.shape[-1]": {max: 32}},
       cycles: {start: 4400, read: 0.00781, write: 0.587}, error: 0.18}
    - {ops: [input], cycles: {start: 4170, read: 0.136, write: 0.092}, error: 0.18}
    - {ops: [output], when: {input.rank: [3]},
       cycles: {read: 0.00781}, error: 0.18}
    - {ops: [output], when: {"input.shape[-1]": {max: 32}},
       cycles: {start: 3010, read: 0.0532, write: 0.241}, error: 0.19}
    - {ops: [output], cycles: {start: 5450, read: 0.00781, write: 0.0812}, error: 0.18}
    - {cycles: {start: 4170, read: 0.229}, error: 1.46}

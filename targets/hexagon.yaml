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
      - {<<: *three, count_include_pad: false, strides: [1], "input.shape[2]": &tall {min: 58}}
      - {<<: *five, count_include_pad: false, strides: [1], "input.shape[2]": *tall}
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
  # The tool has no cycles for a step along rows, and takes many times the rates' for one along columns.
  - {ops: [Slice], unless: {steps: [1]}}
  # On an oblong map it can take a thousand times as long.
  - ops: [GlobalAveragePool]
    unless: [{"input.shape[2]": {same_as: "input.shape[3]"}}, {input.positions: {max: 64}}]
  # Some take twenty times the rates' cycles.
  - {ops: [Transpose], when: [{"input.shape[0]": {min: 2}}, {"output.shape[0]": {min: 2}}]}
  # onnxruntime moves a Pad into the window after it, which undoes a rewrite that was to keep its pads small.
  - {ops: [AveragePool, Conv], when: {input.producer: [Pad]}}

array: {input_lanes: 32, output_lanes: 32, depthwise: channels}  # a dense Conv makes about two passes a cycle
memory: {element_bytes: 2, bytes_per_cycle: 32, channels_last: true}
cost:
  node_penalty: 1000  # chosen by trial: the rates make small nodes seem cheaper than they are
  host_penalty: 400000  # chosen: each part of a model pays for its own inputs and outputs
  error: 0.15
  reshape_moves_data: true
  stacked_channels: 32

timing:
  tile: {channels: 32, rows: 8, columns: 4}
  fused: [BatchNormalization, Clip, Relu]
  habits: [reshapes_untile, patches_as_channels]
  largest_kernel: 7
  rates:
    # Clips
    - {ops: [Conv], when: {<<: &depthwise {"input[1].shape[1]": [1], group: {min: 2}}, input.rank: [5]},
       cycles: {start: 11200, read: 0.0688, weight: 2.32}, error: 0.19}
    - {ops: [Conv], when: {input.rank: [5], kernel_shape: [1], strides: [1]},
       cycles: {start: 7840, compute: 0.683, read: 0.00781, write: 0.0173, weight: 0.0247}, error: 0.21}
    - {ops: [Conv], when: {input.rank: [5], kernel_shape: {max: 3}, strides: [1], "input.shape[1]": &thin {max: 4}},
       cycles: {start: 14300, compute: 0.148, read: 0.00781, weight: 3.82}, error: 0.32}
    - {ops: [Conv], when: {input.rank: [5], kernel_shape: {max: 3}, strides: [1]},
       cycles: {start: 9090, compute: 0.231, read: 0.00781, weight: 0.0535}, error: 0.24}
    - {ops: [Conv], when: {input.rank: [5], strides: [1]},
       cycles: {start: 7070, compute: 0.92, read: 0.0367}, error: 0.29}
    - {ops: [Conv], when: [{input.rank: [5], "strides[1]": [1]}, {input.rank: [5], "strides[2]": [1]}],
       cycles: {start: 33300, compute: 0.469, read: 0.0275, write: 0.449, weight: 0.103}, error: 0.19}
    - {ops: [Conv], when: {input.rank: [5], "input.shape[1]": *thin},
       cycles: {start: 11100, compute: 0.546, read: 0.0777, weight: 5.25}, error: 0.39}
    - {ops: [Conv], when: {input.rank: [5], kernel_shape: {max: 3}},
       cycles: {start: 11700, compute: 0.813, read: 0.0467}, error: 0.20}
    - {ops: [Conv], when: {input.rank: [5]},
       cycles: {start: 168000, read: 0.00781, weight: 0.375}, error: 0.51}
    # Sequences
    - {ops: [Conv], when: {"strides[-1]": {min: 2}, "input.shape[1]": *thin},
       unless: &map {input.rank: [4], "input.shape[2]": {min: 2}},
       cycles: {start: 3270, compute: 0.453, read: 0.0111, write: 0.0247}, error: 0.19}
    - {ops: [Conv], when: {"strides[-1]": {min: 2}}, unless: *map,
       cycles: {start: 5080, compute: 0.73, read: 0.0669}, error: 0.39}
    - {ops: [Conv], when: {"kernel_shape[-1]": {min: 9}, input.positions: {max: 640}}, unless: *map,
       cycles: {start: 8340, compute: 0.268, read: 0.0444, write: 0.00812}, error: 0.22}
    - {ops: [Conv], when: {"kernel_shape[-1]": {min: 9}}, unless: *map,
       cycles: {read: 0.0426, write: 0.158}, error: 0.23}
    - {ops: [Conv], when: {kernel_shape: [1], input.positions: {max: 640}}, unless: *map,
       cycles: {read: 0.00792, write: 0.0362, weight: 0.0225}, error: 0.19}
    - {ops: [Conv], when: {input.positions: {max: 128}}, unless: *map,
       cycles: {compute: 0.294, read: 0.0416, write: 0.0572, weight: 0.0951}, error: 0.19}
    - {ops: [Conv], when: {kernel_shape: [1]}, unless: *map,
       cycles: {start: 20400, read: 0.00781, write: 0.00317}, error: 0.19}
    - {ops: [Conv], when: {dilations: [1]}, unless: *map,
       cycles: {read: 0.042, write: 0.042, weight: 0.301}, error: 0.25}
    - {ops: [Conv], unless: *map,
       cycles: {start: 941, read: 0.0295, write: 0.068, weight: 0.834}, error: 0.19}
    - {ops: [Conv], when: {"input.shape[3]": [1]},
       cycles: {start: 1800, compute: 1.75, read: 0.21}, error: 0.46}
    # Maps
    - {ops: [Conv], when: {<<: *depthwise, kernel_shape: {max: 7}, strides: [1], dilations: [1]},
       cycles: {compute: 0.224, read: 0.0101, write: 0.00204}, error: 0.19}
    - {ops: [Conv], when: {kernel_shape: {max: 8}, "input.shape[1]": [1], strides: [1], dilations: [1]},
       cycles: {start: 6630, compute: 0.144, read: 0.0228, weight: 1.58}, error: 0.19}
    - {ops: [Conv], when: {kernel_shape: {max: 8}, "input.shape[1]": *thin, input.positions: {max: 4096}, strides: [1]},
       cycles: {start: 1450, compute: 0.0783, read: 0.071, weight: 0.331}, error: 0.25}
    - {ops: [Conv], when: {kernel_shape: {max: 8}, "input.shape[1]": *thin, strides: [1], dilations: [1]},
       cycles: {start: 16500, compute: 0.101, read: 0.00781, write: 0.0169, weight: 2.4}, error: 0.19}
    - {ops: [Conv], when: {group: {min: 2}, "input[1].shape[1]": {min: 2}, kernel_shape: {max: 8}, strides: [1], dilations: [1]},
       cycles: {compute: 0.282, read: 0.00781, weight: 0.187}, error: 0.31}
    - {ops: [Conv], when: {kernel_shape: [1], strides: [1]},
       cycles: {start: 1180, read: 0.018, write: 0.0134, weight: 0.0516}, error: 0.19}
    - {ops: [Conv], when: {kernel_shape: {max: 8}, strides: [1], dilations: [1]},
       cycles: {start: 316, compute: 0.2, read: 0.00781, write: 0.0148, weight: 0.0443}, error: 0.19}
    - {ops: [Conv], when: {kernel_shape: {max: 8}, strides: [1]},
       cycles: {read: 0.00781, write: 0.23, weight: 0.0289}, error: 0.19}
    - {ops: [Conv], when: {"input.shape[1]": [3], kernel_shape: {max: 9}, strides: [1]},
       cycles: {start: 39400, read: 0.13, write: 0.164}, error: 0.19}
    - {ops: [Conv], when: {"input.shape[1]": [1], strides: [1]},
       cycles: {start: 72200, compute: 0.558, read: 0.55, weight: 7.12}, error: 0.19}
    - {ops: [Conv], when: {"input.shape[1]": *thin, strides: [1]},
       cycles: {start: 63900, compute: 0.853, read: 0.264, weight: 4.77}, error: 0.19}
    - {ops: [Conv], when: {strides: [1]},
       cycles: {start: 86100, compute: 0.193, read: 0.00781, write: 0.813, weight: 0.0647}, error: 0.26}
    - {ops: [Conv], when: [{"dilations[0]": {min: 2}}, {"dilations[1]": {min: 2}}],
       cycles: {start: 1.98e+08, read: 0.00781}, error: 0.19}
    - {ops: [Conv], when: {group: {min: 2}, "input[1].shape[1]": {min: 2}},
       cycles: {read: 0.00781, write: 1.29}, error: 0.25}
    - {ops: [Conv], when: {"strides[0]": [1], "input.shape[1]": *thin},
       cycles: {start: 7320, compute: 0.478, read: 0.00781, write: 0.0745}, error: 0.33}
    - {ops: [Conv], when: {"strides[0]": [1], kernel_shape: {max: 4}},
       cycles: {start: 4990, compute: 0.481, read: 0.14, weight: 0.215}, error: 0.20}
    - {ops: [Conv], when: {"strides[0]": [1]},
       cycles: {start: 3410, compute: 0.533, read: 0.152, weight: 0.171}, error: 0.19}
    - {ops: [Conv], when: {"strides[1]": [1]},
       cycles: {start: 865, compute: 0.587, read: 0.046, weight: 0.538}, error: 0.44}
    - {ops: [Conv], when: {"input.shape[1]": *thin, kernel_shape: {max: 3}, input.positions: {max: 2500}},
       cycles: {start: 3940, read: 0.00781, write: 0.0622, weight: 2.24}, error: 0.19}
    - {ops: [Conv], when: {"input.shape[1]": *thin, kernel_shape: {max: 3}},
       cycles: {start: 8710, compute: 0.202, read: 0.0415, weight: 1.56}, error: 0.19}
    - {ops: [Conv], when: {"input.shape[1]": [1], strides: [2]},
       cycles: {start: 6070, compute: 0.679, read: 0.0516}, error: 0.31}
    - {ops: [Conv], when: {"input.shape[1]": *thin, strides: [2]},
       cycles: {start: 4670, compute: 0.664, read: 0.0417}, error: 0.21}
    - {ops: [Conv], when: {"input.shape[1]": *thin},
       cycles: {start: 4810, read: 0.0861}, error: 0.36}
    - {ops: [Conv], cycles: {start: 8780, compute: 0.634, read: 0.0143, write: 0.00533, weight: 0.00391}, error: 0.34}
    # Other layers
    - {ops: [ConvTranspose], when: {input.rank: [5]},
       cycles: {start: 39300, compute: 4.41, read: 0.00781, write: 0.156, weight: 0.252}, error: 0.34}
    - {ops: [ConvTranspose], cycles: {start: 6170, compute: 0.365, read: 0.00781, write: 0.018, weight: 0.1}, error: 0.19}
    - {ops: [Gemm, MatMul], when: {input.rank: [2]},
       cycles: {read: 0.00781, weight: 0.0175}, error: 0.19}
    - {ops: [Gemm, MatMul], cycles: {start: 24200, compute: 2.77, read: 0.106, weight: 2.14}, error: 0.19}
    - {ops: [AveragePool], when: {input.rank: [5]},
       cycles: {start: 4680, compute: 0.00838, read: 0.00781}, error: 0.93}
    - {ops: [AveragePool, MaxPool], when: {input.rank: [3, 5]},
       cycles: {start: 4820, read: 0.0906}, error: 0.19}
    - {ops: [AveragePool, MaxPool], when: {strides: {min: 2}},
       cycles: {start: 2350, read: 0.0723}, error: 0.97}
    - {ops: [MaxPool], when: {"kernel_shape[0]": [1]},
       cycles: {start: 4590, read: 0.0216}, error: 0.31}
    - {ops: [MaxPool], when: {"kernel_shape[1]": [1]},
       cycles: {start: 240000, compute: 9.26, read: 0.00781}, error: 0.19}
    - {ops: [MaxPool], when: {kernel_shape: {max: 9}},
       cycles: {start: 34300, compute: 0.407, read: 0.00781}, error: 0.50}
    - {ops: [AveragePool], when: {kernel_shape: {max: 9}},
       cycles: {start: 40500, compute: 0.127, read: 0.0153, write: 0.00518}, error: 0.34}
    - {ops: [AveragePool, MaxPool], cycles: {start: 1770, compute: 0.388, read: 0.00781}, error: 3.30}
    - {ops: [GlobalAveragePool], slow: true, when: [  # tall maps, and long ones
         {input.rank: [4], "input.shape[2]": {min: 56}, "input.shape[3]": {max: 16}},
         {input.rank: [4], "input.shape[2]": {min: 64}, "input.shape[3]": {max: 32}},
         {input.rank: [4], "input.shape[2]": {min: 80}, "input.shape[3]": {max: 48}},
         {input.rank: [4], "input.shape[2]": {min: 128}, "input.shape[3]": {max: 104}},
         {input.rank: [4], "input.shape[2]": {min: 160}, "input.shape[3]": {max: 128}},
         {input.rank: [4], "input.shape[2]": {min: 224}, "input.shape[3]": {max: 192}},
         {input.rank: [4], "input.shape[2]": {max: 16}, "input.shape[3]": {min: 144}},
         {input.rank: [4], "input.shape[2]": {max: 64}, "input.shape[3]": {min: 184}},
         {input.rank: [4], "input.shape[3]": {min: 250}},
         {input.rank: [3], "input.shape[2]": {min: 144}}],
       cycles: {start: 5e+06, read: 1}, error: 1.00}
    - {ops: [GlobalMaxPool], slow: true, when: [  # all but small maps and tall ones
         {"input.shape[2]": {max: 10}, "input.shape[-1]": {min: 7}},
         {"input.shape[2]": {max: 24}, "input.shape[-1]": {min: 12}},
         {"input.shape[2]": {max: 56}, "input.shape[-1]": {min: 24}},
         {"input.shape[2]": {max: 112}, "input.shape[-1]": {min: 48}},
         {"input.shape[-1]": {min: 96}},
         {input.rank: [3], "input.shape[2]": {min: 6}}],
       cycles: {start: 1e+06, read: 10}, error: 1.00}
    - {ops: [GlobalAveragePool, GlobalMaxPool], cycles: {read: 0.00781}, error: 0.19}
    - {ops: [ReduceMax, ReduceMean], cycles: {start: 20000, read: 0.05}, error: 0.50}
    - {ops: [Resize], cycles: {start: 6800, read: 0.00781, write: 0.0403}, error: 0.34}
    - {ops: [InstanceNormalization], when: {"input.shape[1]": *thin},
       cycles: {start: 3280, read: 0.0816, write: 0.03}, error: 0.19}
    - {ops: [InstanceNormalization], cycles: {start: 2620, read: 0.111, write: 0.03}, error: 0.19}
    - {ops: [LeakyRelu, PRelu], cycles: {read: 0.00781, write: 0.00568}, error: 1.42}
    # Moves
    - {ops: [Concat, Pad, Slice, Split], when: {input.rank: [3], steps: [1]},
       cycles: {read: 0.00781}, error: 3.35}
    - {ops: [Concat, Pad, Slice, Split], when: {"inputs.shape[1]": {max: 4}, steps: [1]},
       cycles: {start: 897, read: 0.00781}, error: 0.19}
    - {ops: [Slice, Split], when: {axes: [1], steps: [1]},
       cycles: {start: 1330, read: 0.0167}, error: 0.19}
    - {ops: [Slice, Split], when: {steps: [1]},
       cycles: {read: 0.024, write: 0.024}, error: 0.19}
    - {ops: [Slice], when: {axes: [2]},
       cycles: {start: 3870, read: 0.00781}, error: 1.45}
    - {ops: [Slice], cycles: {read: 0.00781, write: 1.8}, error: 1.60}
    - {ops: [Concat], when: {axes: [1]},
       cycles: {read: 0.017}, error: 0.40}
    - {ops: [Concat], cycles: {read: 0.00781}, error: 1.70}
    - {ops: [Pad], cycles: {start: 2380, read: 0.00781, write: 0.176}, error: 0.19}
    - {ops: [DepthToSpace], when: {"output.shape[1]": {max: 4}},
       cycles: {start: 813, compute: 0.193, read: 0.00781}, error: 0.84}
    - {ops: [DepthToSpace], cycles: {start: 9690, read: 0.256}, error: 0.28}
    - {ops: [SpaceToDepth], when: {input.producer: [Pad]},
       cycles: {start: 3050, read: 0.112, write: 0.185}, error: 0.20}
    - {ops: [SpaceToDepth], when: {input.maker: {none_of: [none, Concat, Reshape, Slice, Split]}, blocksize: [2]},
       cycles: {start: 5550, read: 0.0351, write: 0.0314}, error: 0.25}
    - {ops: [SpaceToDepth], when: {"input.shape[1]": *thin, blocksize: [2]},
       cycles: {start: 1860, read: 0.00781}, error: 0.26}
    - {ops: [SpaceToDepth], when: {"input.shape[1]": *thin},
       cycles: {start: 3250, read: 0.00781}, error: 0.23}
    - {ops: [SpaceToDepth], cycles: {start: 4960, read: 0.079, write: 0.0855}, error: 0.19}
    - {ops: [Reshape, Transpose], when: [{"input.shape[0]": {min: 2}}, {"output.shape[0]": {min: 2}}],
       cycles: {read: 0.00781, write: 0.211}, error: 1.76}
    - {ops: [Transpose], when: [{"input.shape[1]": *thin}, {"output.shape[1]": {max: 4}}],
       cycles: {read: 0.00781}, error: 1.39}
    - {ops: [Transpose], when: {"perm[1]": [1]},
       cycles: {start: 1950, read: 0.00781}, error: 1.39}
    - {ops: [Transpose], cycles: {start: 2060, read: 0.145}, error: 0.42}
    - {ops: &reshapes [Flatten, Reshape, Squeeze, Unsqueeze], when: {input.maker: [none]},
       cycles: {start: 961, read: 0.482, write: 0.03}, error: 0.35}
    - {ops: *reshapes, when: {output.rank: [3], "output.shape[1]": {same_as: "input.shape[1]"}},
       cycles: {read: 0.00781, write: 0.459}, error: 0.53}
    - {ops: *reshapes, when: {"output.shape[1]": {same_as: "input.shape[1]"}},
       cycles: {start: 11800, read: 0.00781, write: 0.147}, error: 0.52}
    - {ops: *reshapes, when: {output.rank: [5], "output.shape[2]": {min: 2}},
       cycles: {read: 0.474, write: 0.155}, error: 0.19}
    - {ops: *reshapes, when: {input.rank: [5], "input.shape[2]": {min: 2}},
       cycles: {start: 1620, read: 0.0555}, error: 0.92}
    - {ops: *reshapes, when: {"input.shape[1]": {max: 64}},
       cycles: {start: 9850, read: 0.00781, write: 0.468}, error: 0.19}
    - {ops: *reshapes, cycles: {read: 0.00781, write: 0.283}, error: 0.19}
    # Elementwise
    - {ops: [Add, Max, Mul, Sub], when: {input.rank: [3]},
       cycles: {start: 117, read: 0.0102, write: 0.0112}, error: 0.39}
    - {ops: [Add, Max, Mul, Sub], when: {input.positions: {max: 640}, broadcast: [none]},
       cycles: {start: 2260, read: 0.00781, write: 0.0209}, error: 0.37}
    - {ops: [Add, Max, Mul, Sub], when: {input.positions: {max: 640}},
       cycles: {start: 6060, read: 0.00781, write: 0.0828}, error: 0.19}
    - {ops: [Add, Max, Mul, Sub], cycles: {read: 0.00781, write: 0.0633}, error: 0.50}
    - {ops: [Clip, HardSigmoid, Relu, Sigmoid, Tanh], cycles: {read: 0.00781, write: 0.00927}, error: 1.47}
    # Into tiles, and out of them
    - {ops: [input], when: {input.rank: [3]},
       cycles: {read: 0.00781, write: 0.0267}, error: 1.64}
    - {ops: [input], when: {input.rank: [5], input.producer: {none_of: [none]}},
       cycles: {start: 4280, read: 0.0501}, error: 0.19}
    - {ops: [input], when: {"input.shape[1]": [1]},
       cycles: {read: 0.00781}, error: 1.12}
    - {ops: [input], when: {"input.shape[1]": *thin},
       cycles: {start: 2400, read: 0.00781, write: 0.145}, error: 0.19}
    - {ops: [input], when: {"input.shape[-1]": {max: 32}},
       cycles: {start: 2810, read: 0.0553, write: 0.538}, error: 0.19}
    - {ops: [input], cycles: {start: 4260, read: 0.0811, write: 0.14}, error: 0.19}
    - {ops: [output], when: {input.rank: [3]},
       cycles: {start: 6900, read: 0.00781}, error: 0.19}
    - {ops: [output], when: {"input.shape[-1]": {max: 32}},
       cycles: {start: 2860, read: 0.0702, write: 0.322}, error: 0.19}
    - {ops: [output], cycles: {start: 7470, read: 0.00781, write: 0.128}, error: 0.19}
    - {cycles: {start: 4530, read: 0.242}, error: 0.52}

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
  # Not all the oblong maps on which it is slow are known.
  - ops: [GlobalAveragePool]
    unless: [{"input.shape[2]": {same_as: "input.shape[3]"}}, {input.positions: {max: 64}}]
  # No rate was fitted to such windows, and some take a thousand times its cycles.
  - {ops: [MaxPool], unless: &fitted {kernel_shape: {max: 16}}}
  - {ops: [Conv], when: &depthwise {"input[1].shape[1]": [1], group: {min: 2}}, unless: *fitted}
  - {ops: [Conv], when: &map {input.rank: [4], "input.shape[2]": {min: 2}}, unless: *fitted}
  - &sliding_mean  # half to four times the cycles of its rewrites, by no known rule
    ops: [AveragePool]
    when: {input.rank: [4], pads: [0], strides: [1], kernel_shape: {min: 8}, output.positions: {min: 2}}
  # The rates of dilated windows go by their results, and were fitted to those that keep a map's size.
  - ops: [Conv]
    when: [{"dilations[0]": {min: 2}, "scale[2]": &shrunk {max: 0.5}}, {"dilations[-1]": {min: 2}, "scale[-1]": *shrunk}]
    unless: [{input.rank: [3]}, {"input.shape[2]": [1]}]
  # Some take twenty times the rates' cycles.
  - {ops: [Transpose], when: [{"input.shape[0]": {min: 2}}, {"output.shape[0]": {min: 2}}]}
  # onnxruntime moves a Pad into the window after it, which undoes a rewrite that was to keep its pads small.
  - {ops: [AveragePool, Conv], when: {input.producer: [Pad]}}

slow:
  - &slow_mean  # of a tall map or a long one: up to 3,000 times a ReduceMean's cycles
    ops: [GlobalAveragePool]
    when:
      - {input.rank: [4], "input.shape[2]": {min: 56}, "input.shape[3]": {max: 16}}
      - {input.rank: [4], "input.shape[2]": {min: 64}, "input.shape[3]": {max: 32}}
      - {input.rank: [4], "input.shape[2]": {min: 80}, "input.shape[3]": {max: 48}}
      - {input.rank: [4], "input.shape[2]": {min: 128}, "input.shape[3]": {max: 104}}
      - {input.rank: [4], "input.shape[2]": {min: 160}, "input.shape[3]": {max: 128}}
      - {input.rank: [4], "input.shape[2]": {min: 224}, "input.shape[3]": {max: 192}}
      - {input.rank: [4], "input.shape[2]": {max: 16}, "input.shape[3]": {min: 144}}
      - {input.rank: [4], "input.shape[2]": {max: 64}, "input.shape[3]": {min: 184}}
      - {input.rank: [4], "input.shape[3]": {min: 250}}
      - {input.rank: [3], "input.shape[2]": {min: 144}}
    unless: &huge {input.positions: {min: 131072}}  # these take a reduction's cycles
  - &slow_maximum  # of most maps, and of short sequences: up to 1,000 times a ReduceMax's
    ops: [GlobalMaxPool]
    when:
      - {"input.shape[2]": {max: 10}, "input.shape[-1]": {min: 7}}
      - {"input.shape[2]": {max: 24}, "input.shape[-1]": {min: 12}}
      - {"input.shape[2]": {max: 56}, "input.shape[-1]": {min: 24}}
      - {"input.shape[2]": {max: 112}, "input.shape[-1]": {min: 48}}
      - {"input.shape[2]": {max: 511}, "input.shape[-1]": {min: 88}}
      - {input.rank: [3], "input.shape[2]": {min: 6, max: 511}}
    unless: *huge
  # That which parts queries, keys and values. The compiler fuses it with the attention only in a batch of one.
  - ops: [Transpose]
    when: {input.rank: [5], "perm[0]": [2], "perm[1]": [0], "input.shape[0]": {min: 2}, "input.shape[3]": {min: 2}}

array: {input_lanes: 32, output_lanes: 32, depthwise: channels}  # a dense Conv makes about two passes a cycle
memory: {element_bytes: 2, bytes_per_cycle: 32, channels_last: true}
cost:
  node_penalty: 1000  # chosen by trial: the rates make small nodes seem cheaper than they are
  host_penalty: 400000  # chosen: each part of a model pays for its own inputs and outputs
  error: 0.39
  reshape_moves_data: true
  stacked_channels: 32

timing:
  tile: {channels: 32, rows: 8, columns: 4}
  fused: [BatchNormalization, Clip, Relu]
  habits: [reshapes_untile, patches_as_channels]
  largest_kernel: 7
  rates:
    # Clips
    - {ops: [Conv], when: {<<: *depthwise, input.rank: [5]},
       cycles: {start: 7550, compute: 0.0868, read: 0.0277, write: 0.0713, weight: 3.21}, error: 0.24}
    - {ops: [Conv], when: {input.rank: [5], kernel_shape: [1], strides: [1]},
       cycles: {start: 7350, compute: 0.996, read: 0.0131, write: 0.0122, weight: 0.0126}, error: 0.27}
    - {ops: [Conv], when: {input.rank: [5], kernel_shape: {max: 3}, strides: [1], "input.shape[1]": &thin {max: 4}},
       cycles: {start: 18700, compute: 0.111, read: 0.00781, weight: 3.01}, error: 0.40}
    - {ops: [Conv], when: {input.rank: [5], kernel_shape: {max: 3}, strides: [1]},
       cycles: {start: 7930, compute: 0.27, read: 0.00781, write: 0.0314, weight: 0.0488}, error: 0.18}
    - {ops: [Conv], when: {input.rank: [5], strides: [1]},
       cycles: {start: 28400, compute: 0.613, read: 0.00781, weight: 0.814}, error: 0.33}
    - {ops: [Conv], when: [{input.rank: [5], "strides[1]": [1]}, {input.rank: [5], "strides[2]": [1]}],
       cycles: {start: 45200, compute: 0.0343, read: 0.185, write: 0.227, weight: 0.896}, error: 0.26}
    - {ops: [Conv], when: {input.rank: [5], "input.shape[1]": *thin},
       cycles: {start: 52800, compute: 0.799, read: 0.027}, error: 0.40}
    - {ops: [Conv], when: {input.rank: [5], kernel_shape: {max: 3}},
       cycles: {start: 25900, compute: 0.571, read: 0.00781}, error: 0.18}
    - {ops: [Conv], when: {input.rank: [5]},
       cycles: {start: 289000, read: 0.00781, weight: 0.41}, error: 0.63}
    # Sequences
    - {ops: [Conv], when: {"strides[-1]": {min: 2}, "input.shape[1]": *thin},
       unless: *map,
       cycles: {start: 6610, compute: 0.347, read: 0.00781, write: 0.0388}, error: 0.18}
    - {ops: [Conv], when: {"strides[-1]": {min: 2}}, unless: *map,
       cycles: {start: 4600, compute: 1.2, read: 0.0511}, error: 0.35}
    - {ops: [Conv], when: {"kernel_shape[-1]": {min: 9}, input.positions: {max: 640}}, unless: *map,
       cycles: {compute: 0.119, read: 0.00781, write: 0.164, weight: 0.399}, error: 0.20}
    - {ops: [Conv], when: {"kernel_shape[-1]": {min: 9}}, unless: *map,
       cycles: {start: 66300, read: 0.0732, write: 0.0757}, error: 0.33}
    - {ops: [Conv], when: {kernel_shape: [1], input.positions: {max: 640}}, unless: *map,
       cycles: {start: 81, read: 0.016, write: 0.0287, weight: 0.0343}, error: 0.18}
    - {ops: [Conv], when: {input.positions: {max: 128}}, unless: *map,
       cycles: {compute: 0.497, read: 0.00781, write: 0.0636, weight: 0.217}, error: 0.18}
    - {ops: [Conv], when: {kernel_shape: [1]}, unless: *map,
       cycles: {start: 4270, read: 0.015}, error: 0.23}
    - {ops: [Conv], when: {dilations: [1]}, unless: *map,
       cycles: {read: 0.0611, write: 0.0102, weight: 0.27}, error: 0.20}
    - {ops: [Conv], unless: *map,
       cycles: {read: 0.0618, write: 0.0612, weight: 0.428}, error: 0.18}
    - {ops: [Conv], when: {"input.shape[3]": [1]},
       cycles: {compute: 4.63, read: 0.206}, error: 0.18}
    # Maps
    - {ops: [Conv], when: {<<: *depthwise, kernel_shape: {max: 7}, strides: [1], dilations: [1]},
       cycles: {compute: 0.235, read: 0.00781}, error: 0.18}
    - {ops: [Conv], when: {kernel_shape: {max: 8}, "input.shape[1]": [1], strides: [1], dilations: [1]},
       cycles: {start: 7790, compute: 0.143, read: 0.00781, write: 0.0174, weight: 0.55}, error: 0.18}
    - {ops: [Conv], when: {kernel_shape: {max: 8}, "input.shape[1]": *thin, input.positions: {max: 4096}, strides: [1]},
       cycles: {start: 2470, compute: 0.0734, read: 0.0772, weight: 0.292}, error: 0.24}
    - {ops: [Conv], when: {kernel_shape: {max: 8}, "input.shape[1]": *thin, strides: [1], dilations: [1]},
       cycles: {start: 17600, compute: 0.142, read: 0.0241, weight: 2.27}, error: 0.18}
    - {ops: [Conv], when: {group: {min: 2}, "input[1].shape[1]": {min: 2}, kernel_shape: {max: 8}, strides: [1], dilations: [1]},
       cycles: {compute: 0.155, read: 0.00781, write: 0.00489, weight: 0.251}, error: 0.18}
    - {ops: [Conv], when: {kernel_shape: [1], strides: [1]},
       cycles: {start: 2060, read: 0.01, write: 0.0239, weight: 0.023}, error: 0.18}
    - {ops: [Conv], when: {kernel_shape: {max: 8}, strides: [1], dilations: [1]},
       cycles: {start: 1460, compute: 0.27, read: 0.00781, weight: 0.0374}, error: 0.18}
    - {ops: [Conv], when: {kernel_shape: {max: 8}, strides: [1]},
       cycles: {start: 3510, read: 0.00781, write: 0.23, weight: 0.00889}, error: 0.18}
    - {ops: [Conv], when: {"input.shape[1]": [3], kernel_shape: {max: 9}, strides: [1]},
       cycles: {start: 51900, read: 0.127, write: 0.164}, error: 0.18}
    - {ops: [Conv], when: {"input.shape[1]": [1], strides: [1]},
       cycles: {start: 180000, compute: 0.301, read: 1.48}, error: 0.18}
    - {ops: [Conv], when: {"input.shape[1]": *thin, strides: [1]},
       cycles: {start: 45700, compute: 0.773, read: 0.343, weight: 4.57}, error: 0.18}
    - {ops: [Conv], when: {strides: [1]},
       cycles: {start: 79600, read: 0.00781, write: 0.622, weight: 0.493}, error: 0.40}
    - {ops: [Conv], when: [{"dilations[0]": {min: 2}}, {"dilations[1]": {min: 2}}],
       cycles: {start: 200000000, read: 0.0233, write: 0.235, weight: 0.0982}, error: 0.18}
    - {ops: [Conv], when: {group: {min: 2}, "input[1].shape[1]": {min: 2}},
       cycles: {read: 0.00781, weight: 0.05}, error: 1.55}
    - {ops: [Conv], when: {"strides[0]": [1], "input.shape[1]": *thin},
       cycles: {start: 12500, compute: 0.417, read: 0.00781, write: 0.0769}, error: 0.27}
    - {ops: [Conv], when: {"strides[0]": [1], kernel_shape: {max: 4}},
       cycles: {start: 4570, compute: 3.46, read: 0.0542, write: 0.00791}, error: 0.22}
    - {ops: [Conv], when: {"strides[0]": [1]},
       cycles: {start: 1470, compute: 0.3, read: 0.127, write: 0.131}, error: 0.18}
    - {ops: [Conv], when: {"strides[1]": [1]},
       cycles: {start: 2560, compute: 0.762, read: 0.0181, weight: 0.399}, error: 0.36}
    - {ops: [Conv], when: {"input.shape[1]": *thin, kernel_shape: {max: 3}, input.positions: {max: 2500}},
       cycles: {read: 0.00781, write: 0.123, weight: 1.54}, error: 0.32}
    - {ops: [Conv], when: {"input.shape[1]": *thin, kernel_shape: {max: 3}},
       cycles: {start: 14900, compute: 0.0778, read: 0.0339, write: 0.00277, weight: 1.04}, error: 0.18}
    - {ops: [Conv], when: {"input.shape[1]": [1], strides: [2]},
       cycles: {start: 12200, compute: 0.104, read: 0.085}, error: 0.26}
    - {ops: [Conv], when: {"input.shape[1]": *thin, strides: [2]},
       cycles: {start: 936, compute: 0.633, read: 0.0522}, error: 0.19}
    - {ops: [Conv], when: {"input.shape[1]": *thin},
       cycles: {start: 2600, read: 0.0882, weight: 0.211}, error: 0.22}
    - {ops: [Conv], cycles: {start: 6840, compute: 0.41, read: 0.0217, weight: 0.303}, error: 0.18}
    # Other layers
    - {ops: [ConvTranspose], when: {input.rank: [5]},
       cycles: {start: 59500, compute: 1.69, read: 0.00781, write: 0.192, weight: 0.588}, error: 0.23}
    - {ops: [ConvTranspose], cycles: {start: 1990, compute: 0.325, read: 0.0569, write: 0.0323, weight: 0.0826}, error: 0.18}
    - {ops: [Gemm, MatMul], when: {input.rank: [2]},
       cycles: {read: 0.00781, weight: 0.0252}, error: 0.18}
    - {ops: [Gemm, MatMul], cycles: {start: 23700, compute: 2.37, read: 0.109, weight: 2.19}, error: 0.18}
    - {ops: [AveragePool], when: {input.rank: [5]},
       cycles: {start: 6470, compute: 0.00862, read: 0.00781}, error: 1.29}
    - {ops: [AveragePool, MaxPool], when: {input.rank: [3, 5]},
       cycles: {start: 4490, compute: 0.0501, read: 0.088}, error: 0.18}
    - {ops: [AveragePool, MaxPool], when: {strides: {min: 2}},
       cycles: {start: 2170, read: 0.0537}, error: 1.20}
    - {<<: *sliding_mean,  # not fitted, but priced as the rate above, so that it is left alone
       cycles: {start: 2170, read: 0.0537}, error: 1.20}
    - {ops: [MaxPool], when: {"kernel_shape[0]": [1]},
       cycles: {read: 0.0231}, error: 1.45}
    - {ops: [MaxPool], when: {"kernel_shape[1]": [1]},
       cycles: {start: 263000, compute: 13.3, read: 0.00781}, error: 0.18}
    - {ops: [MaxPool], when: {kernel_shape: {max: 9}},
       cycles: {start: 33700, compute: 0.546, read: 0.00781}, error: 0.35}
    - {ops: [AveragePool], when: {kernel_shape: {max: 9}},
       cycles: {start: 25400, compute: 0.31, read: 0.0227}, error: 0.67}
    - {ops: [AveragePool, MaxPool], cycles: {start: 105000, compute: 0.148, read: 0.00781}, error: 1.77}
    - {<<: *slow_mean, cycles: {start: 5990000, compute: 3230, read: 1}, error: 0.61}
    - {<<: *slow_maximum, cycles: {start: 2180000, read: 0.00781}, error: 9.03}
    - {ops: [GlobalAveragePool, GlobalMaxPool], cycles: {read: 0.00781, write: 0.0812}, error: 0.18}
    - {ops: [ReduceMax, ReduceMean], cycles: {start: 14500, compute: 0.201, read: 0.0288}, error: 0.88}
    - {ops: [Resize], cycles: {start: 530, read: 0.00781, write: 0.0627}, error: 0.30}
    - {ops: [InstanceNormalization], when: {"input.shape[1]": *thin},
       cycles: {start: 1350, read: 0.128, write: 0.03}, error: 0.23}
    - {ops: [InstanceNormalization], cycles: {read: 0.028, write: 0.03}, error: 0.18}
    - {ops: [LeakyRelu, PRelu], cycles: {start: 4650, read: 0.00781, write: 0.0731}, error: 0.18}
    # Moves
    - {ops: [Concat, Pad, Slice, Split], when: {input.rank: [3], steps: [1]},
       cycles: {read: 0.00781}, error: 1.45}
    - {ops: [Concat, Pad, Slice, Split], when: {"inputs.shape[1]": {max: 4}, steps: [1]},
       cycles: {start: 230, read: 0.00781, write: 0.0202}, error: 0.52}
    - {ops: [Slice, Split], when: {axes: [1], steps: [1]},
       cycles: {read: 0.0121, write: 0.00763}, error: 0.18}
    - {ops: [Slice, Split], when: {steps: [1]},
       cycles: {read: 0.00781}, error: 0.18}
    - {ops: [Slice], when: {axes: [2]},
       cycles: {start: 735, read: 0.00781}, error: 1.47}
    - {ops: [Slice], cycles: {start: 117, read: 0.96, write: 1.8}, error: 0.72}
    - {ops: [Concat], when: {axes: [1]},
       cycles: {start: 2280, read: 0.00781}, error: 0.18}
    - {ops: [Concat], cycles: {read: 0.00781}, error: 1.14}
    - {ops: [Pad], cycles: {start: 2420, read: 0.0521, write: 0.128}, error: 0.18}
    - {ops: [DepthToSpace], when: {"output.shape[1]": {max: 4}},
       cycles: {start: 555, read: 0.00781}, error: 2.08}
    - {ops: [DepthToSpace], cycles: {start: 6840, read: 0.269}, error: 0.46}
    - {ops: [SpaceToDepth], when: {input.producer: [Pad]},
       cycles: {read: 0.0886, write: 0.3}, error: 0.31}
    - {ops: [SpaceToDepth], when: {input.maker: {none_of: [none, Concat, Reshape, Slice, Split]}, blocksize: [2]},
       cycles: {start: 6850, read: 0.0189, write: 0.033}, error: 0.21}
    - {ops: [SpaceToDepth], when: {"input.shape[1]": *thin, blocksize: [2]},
       cycles: {start: 3030, read: 0.00781}, error: 0.26}
    - {ops: [SpaceToDepth], when: {"input.shape[1]": *thin},
       cycles: {start: 3740, read: 0.00781}, error: 0.82}
    - {ops: [SpaceToDepth], cycles: {start: 5880, read: 0.0359, write: 0.0319}, error: 0.25}
    - {ops: [Reshape, Transpose], when: [{"input.shape[0]": {min: 2}}, {"output.shape[0]": {min: 2}}],
       cycles: {start: 673, read: 0.0242}, error: 0.63}
    - {ops: [Transpose], when: [{"input.shape[1]": *thin}, {"output.shape[1]": {max: 4}}],
       cycles: {read: 0.00781}, error: 1.83}
    - {ops: [Transpose], when: {"perm[1]": [1]},
       cycles: {start: 717, read: 0.00781}, error: 1.92}
    - {ops: [Transpose], cycles: {start: 3080, read: 0.129}, error: 0.52}
    - {ops: &reshapes [Flatten, Reshape, Squeeze, Unsqueeze], when: {input.maker: [none]},
       cycles: {start: 5750, read: 0.227, write: 0.03}, error: 0.18}
    - {ops: *reshapes, when: {output.rank: [3], "output.shape[1]": {same_as: "input.shape[1]"}},
       cycles: {read: 0.00781, write: 0.549}, error: 0.18}
    - {ops: *reshapes, when: {"output.shape[1]": {same_as: "input.shape[1]"}},
       cycles: {start: 5640, read: 0.0344, write: 0.0837}, error: 0.35}
    - {ops: *reshapes, when: {output.rank: [5], "output.shape[2]": {min: 2}},
       cycles: {read: 0.176, write: 0.59}, error: 0.27}
    - {ops: *reshapes, when: {input.rank: [5], "input.shape[2]": {min: 2}},
       cycles: {start: 5320, read: 0.00781, write: 0.561}, error: 0.23}
    - {ops: *reshapes, when: {"input.shape[1]": {max: 64}},
       cycles: {start: 1940, read: 0.00781, write: 0.417}, error: 0.22}
    - {ops: *reshapes, cycles: {read: 0.00781, write: 0.316}, error: 0.18}
    # Elementwise
    - {ops: [Add, Max, Mul, Sub], when: {input.rank: [3]},
       cycles: {read: 0.0305, write: 0.00267}, error: 0.60}
    - {ops: [Add, Max, Mul, Sub], when: {input.positions: {max: 640}, broadcast: [none]},
       cycles: {read: 0.0457}, error: 0.47}
    - {ops: [Add, Max, Mul, Sub], when: {input.positions: {max: 640}},
       cycles: {start: 5110, read: 0.0491, write: 0.0112}, error: 0.18}
    - {ops: [Add, Max, Mul, Sub], cycles: {read: 0.00781, write: 0.0378}, error: 0.34}
    - {ops: [Clip, HardSigmoid, Relu, Sigmoid, Tanh], cycles: {start: 313, read: 0.0245}, error: 1.57}
    # Into tiles, and out of them
    - {ops: [input], when: {input.rank: [3]},
       cycles: {read: 0.00781, write: 0.0248}, error: 1.11}
    - {ops: [input], when: {input.rank: [5], input.producer: {none_of: [none]}},
       cycles: {start: 2570, read: 0.00781}, error: 1.57}
    - {ops: [input], when: {"input.shape[1]": [1]},
       cycles: {read: 0.00781}, error: 0.18}
    - {ops: [input], when: {"input.shape[1]": *thin},
       cycles: {start: 2100, read: 0.00953, write: 0.138}, error: 0.18}
    - {ops: [input], when: {"input.shape[-1]": {max: 32}},
       cycles: {start: 2340, read: 0.137, write: 0.443}, error: 0.18}
    - {ops: [input], cycles: {read: 0.108, write: 0.132}, error: 0.18}
    - {ops: [output], when: {input.rank: [3]},
       cycles: {start: 5330, read: 0.00781}, error: 0.18}
    - {ops: [output], when: {"input.shape[-1]": {max: 32}},
       cycles: {start: 2370, read: 0.0402, write: 0.272}, error: 0.18}
    - {ops: [output], cycles: {start: 6960, read: 0.00781, write: 0.118}, error: 0.18}
    - {cycles: {start: 4060, read: 0.218}, error: 0.54}

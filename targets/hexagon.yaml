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
  - &conv {dilation: [1], input_w: &length {max: 65536}, products: [{of: [kernel_h, kernel_w], max: 2304}]}
  - {<<: *conv, dilation: any, stride: [1]}
  - {<<: *conv, dilation: any, group_in_channels: {min: 2}}  # a depthwise Conv cannot both stride and dilate
conv1d:
  - {dilation: [1], input_w: *length}
  - {stride: [1], input_w: *length}
  - {group_in_channels: {min: 2}, input_w: *length}
  - {dilation: [1], stride: {min: 2}}
conv3d:
  - {dilation: [1]}
  - {stride_h: [1], stride_w: [1]}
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
      - {<<: *three, count_include_pad: false, strides: [1]}
      - {<<: *three, count_include_pad: false, input.rank: [3, 5]}
      - {<<: *five, count_include_pad: false, input.rank: [3, 5]}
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

array: {input_lanes: 32, output_lanes: 32, depthwise: channels}  # a dense Conv makes about two passes a cycle
memory: {element_bytes: 2, bytes_per_cycle: 32, channels_last: true}
cost:
  host_penalty: 400000  # chosen: each part of a model pays for its own inputs and outputs
  error: 0.24
  reshape_moves_data: true
  stacked_channels: 32

timing:
  tile: {channels: 32, rows: 8, columns: 4}
  fused: [BatchNormalization, Clip, Relu]
  habits: [patches_as_channels]
  largest_kernel: 7
  rates:
    - {ops: [Conv], when: {input.rank: [5], "input[1].shape[1]": [1], group: {min: 2}},
       cycles: {start: 2480, compute: 0.0566, read: 0.0727, write: 0.166, weight: 1.92}, error: 0.21}
    - {ops: [Conv], when: {input.rank: [5], kernel_shape: {min: 5}},
       cycles: {read: 0.872, weight: 0.369}, error: 0.54}
    - {ops: [Conv], when: {input.rank: [5]},
       cycles: {start: 11400, compute: 0.332, read: 0.0389, weight: 0.026}, error: 0.30}
    - {ops: [Conv], when: [{input.rank: [3], kernel_shape: [1]}, {input.rank: [4], "input.shape[2]": [1], kernel_shape: [1]}],
       cycles: {start: 6190, read: 0.00781, write: 0.0129, weight: 0.0369}, error: 0.18}
    - {ops: [Conv], when: [{input.rank: [3], strides: [1]}, {input.rank: [4], "input.shape[2]": [1], strides: [1]}],
       cycles: {read: 0.0548, write: 0.0236, weight: 0.167}, error: 0.57}
    - {ops: [Conv], when: [{input.rank: [3]}, {"input.shape[2]": [1]}],
       cycles: {start: 6210, compute: 1.43, read: 0.00781, weight: 0.0936}, error: 1.52}
    - {ops: [Conv], when: {kernel_shape: {max: 7}, "input[1].shape[1]": [1], group: {min: 2}, strides: [1], dilations: [1]},
       cycles: {start: 1740, compute: 0.314, read: 0.00781}, error: 0.18}
    - {ops: [Conv], when: {kernel_shape: {max: 7}, "input[1].shape[1]": [1], group: {min: 2}, strides: [1]},
       cycles: {read: 0.00781, write: 0.229}, error: 1.72}
    - {ops: [Conv], when: {kernel_shape: {max: 8}, "input.shape[1]": [1], strides: [1], dilations: [1]},
       cycles: {start: 6430, compute: 0.153, read: 0.00781, write: 0.00989, weight: 0.664}, error: 0.18}
    - {ops: [Conv], when: {kernel_shape: {max: 8}, "input.shape[1]": {max: 4}, input.positions: {max: 4096}, strides: [1]},
       cycles: {start: 1720, compute: 0.182, read: 0.0696, weight: 0.0513}, error: 0.18}
    - {ops: [Conv], when: {kernel_shape: {max: 8}, "input.shape[1]": {max: 4}, strides: [1], dilations: [1]},
       cycles: {start: 24200, compute: 0.139, read: 0.0103, weight: 4.32}, error: 0.18}
    - {ops: [Conv], when: {kernel_shape: {max: 8}, strides: [1], dilations: [1]},
       cycles: {start: 1850, compute: 0.19, read: 0.00794, write: 0.0223, weight: 0.0608}, error: 0.33}
    - {ops: [Conv], when: {kernel_shape: {max: 8}, strides: [1]},
       cycles: {start: 13000, read: 0.00781, write: 0.198}, error: 0.25}
    - {ops: [Conv], when: {"input.shape[1]": [1], strides: [1]},
       cycles: {start: 209000, compute: 0.214, read: 0.881}, error: 0.18}
    - {ops: [Conv], when: {"input.shape[1]": {max: 4}, strides: [1]},
       cycles: {start: 78000, compute: 0.917, read: 0.106, weight: 1.69}, error: 0.25}
    - {ops: [Conv], when: {strides: [1]},
       cycles: {start: 65200, compute: 0.683, read: 0.00781, write: 0.109, weight: 0.314}, error: 0.35}
    - {ops: [Conv], when: {"input.shape[1]": {max: 4}, kernel_shape: {max: 3}},
       cycles: {compute: 0.505, read: 0.063, weight: 0.786}, error: 0.18}
    - {ops: [Conv], when: {"input.shape[1]": [1], strides: [2]},
       cycles: {start: 20900, read: 0.00781}, error: 0.18}
    - {ops: [Conv], when: {"input.shape[1]": {max: 4}, strides: [2]},
       cycles: {start: 6420, compute: 0.592, read: 0.0478, weight: 0.791}, error: 0.18}
    - {ops: [Conv], when: {"input.shape[1]": {max: 4}},
       cycles: {read: 0.0597, write: 0.0536, weight: 0.693}, error: 0.21}
    - {ops: [Conv], cycles: {start: 3260, compute: 0.307, read: 0.00781, write: 0.106, weight: 0.183}, error: 0.44}
    - {ops: [ConvTranspose], when: {input.rank: [5]},
       cycles: {start: 20000, compute: 2, read: 0.1, write: 0.5, weight: 0.1}, error: 1.72}
    - {ops: [ConvTranspose], cycles: {start: 13100, read: 0.00781, write: 0.0171, weight: 0.228}, error: 0.18}
    - {ops: [Gemm, MatMul], cycles: {start: 24500, compute: 2.15, read: 0.102, weight: 2.61}, error: 0.18}
    - {ops: [AveragePool, MaxPool], when: {input.rank: [3, 5]},
       cycles: {start: 10900, compute: 0.0047, read: 0.0956, weight: 0.02}, error: 4.39}
    - {ops: [AveragePool, MaxPool], when: {strides: {min: 2}},
       cycles: {start: 17600, read: 0.0343, weight: 0.02}, error: 1.75}
    - {ops: [MaxPool], when: {"kernel_shape[0]": [1]},
       cycles: {start: 3710, compute: 0.111, read: 0.00781, weight: 0.02}, error: 0.18}
    - {ops: [MaxPool], when: {"kernel_shape[1]": [1]},
       cycles: {start: 462000, compute: 5.91, read: 0.00781, weight: 0.02}, error: 0.18}
    - {ops: [MaxPool], when: {kernel_shape: {max: 9}},
       cycles: {start: 35800, compute: 0.241, read: 0.00781, weight: 0.02}, error: 0.87}
    - {ops: [AveragePool], when: {kernel_shape: {max: 9}},
       cycles: {start: 44900, compute: 0.327, read: 0.00781, weight: 0.02}, error: 0.54}
    - {ops: [AveragePool, MaxPool], cycles: {start: 360000, read: 0.00781, weight: 0.02}, error: 5.06}
    - {ops: [GlobalAveragePool, ReduceMean], cycles: {start: 558, read: 0.00781}, error: 0.36}
    - {ops: [Resize], cycles: {start: 6050, read: 0.00781, write: 0.0517}, error: 0.42}
    - {ops: [Concat, Pad, Slice, Split], when: {"inputs.shape[1]": {max: 4}, steps: [1]},
       cycles: {start: 802, compute: 0.5, read: 0.00781, write: 0.00631}, error: 0.20}
    - {ops: [Slice, Split], when: {axes: [1], steps: [1]},
       cycles: {start: 868, read: 0.0208}, error: 0.18}
    - {ops: [Slice, Split], when: {steps: [1]},
       cycles: {start: 525, read: 0.00781}, error: 0.18}
    - {ops: [Slice], cycles: {start: 6110, read: 0.00781, write: 0.343}, error: 1.36}
    - {ops: [Concat], when: {axes: [1]},
       cycles: {read: 0.00781}, error: 1.02}
    - {ops: [Concat], cycles: {read: 0.00781}, error: 2.52}
    - {ops: [Pad], cycles: {read: 0.00781, write: 0.148}, error: 0.18}
    - {ops: [DepthToSpace], cycles: {start: 12100, read: 0.00781}, error: 0.64}
    - {ops: [SpaceToDepth], when: {"input.shape[1]": [1], blocksize: [2]},
       cycles: {start: 76.1, compute: 0.5, read: 0.387}, error: 0.18}
    - {ops: [SpaceToDepth], when: {"input.shape[1]": {max: 4}, blocksize: [2]},
       cycles: {start: 1210, compute: 0.5, read: 0.00781, write: 0.0141}, error: 0.18}
    - {ops: [SpaceToDepth], when: {"input.shape[1]": {max: 4}},
       cycles: {start: 2260, compute: 0.5, read: 0.00781, write: 0.297}, error: 0.56}
    - {ops: [SpaceToDepth], cycles: {start: 1950, read: 0.0307, write: 0.0262}, error: 0.29}
    - {ops: [Transpose], when: [{"input.shape[1]": {max: 4}}, {"output.shape[1]": {max: 4}}],
       cycles: {read: 0.00781, write: 0.0282}, error: 0.18}
    - {ops: [Transpose], when: {"perm[1]": [1]},
       cycles: {start: 1490, read: 0.00781}, error: 0.45}
    - {ops: [Transpose], cycles: {start: 8410, read: 0.0901, write: 0.0197}, error: 0.56}
    - {ops: [Flatten, Reshape, Squeeze, Unsqueeze], when: {"output.shape[1]": {same_as: "input.shape[1]"}},
       cycles: {start: 1140, read: 0.115}, error: 0.85}
    - {ops: [Flatten, Reshape, Squeeze, Unsqueeze], when: {"input.shape[1]": {max: 64}},
       cycles: {start: 1570, read: 0.00781, write: 0.0254}, error: 1.13}
    - {ops: [Flatten, Reshape, Squeeze, Unsqueeze], cycles: {start: 32600, read: 0.164, write: 0.29}, error: 0.18}
    - {ops: [Add, Max, Mul, Sub], when: {input.positions: {max: 512}},
       cycles: {read: 0.0207, write: 0.0457}, error: 0.23}
    - {ops: [Add, Max, Mul, Sub], cycles: {start: 5190, read: 0.00781, write: 0.00477}, error: 1.35}
    - {ops: [Clip, HardSigmoid, Relu, Sigmoid, Tanh], cycles: {start: 8660, read: 0.0394}, error: 0.65}
    - {ops: [input], when: {input.rank: [3]},
       cycles: {read: 0.00781, write: 0.164}, error: 0.18}
    - {ops: [input], when: {"input.shape[1]": [1]},
       cycles: {start: 524, read: 0.00993}, error: 2.03}
    - {ops: [input], when: {"input.shape[1]": {max: 4}},
       cycles: {start: 2230, read: 0.033}, error: 0.35}
    - {ops: [input], when: {"input.shape[-1]": {max: 32}},
       cycles: {start: 2760, read: 0.00781, write: 0.55}, error: 0.18}
    - {ops: [input], cycles: {start: 1460, read: 0.164, write: 0.0686}, error: 0.18}
    - {ops: [output], when: {input.rank: [3]},
       cycles: {read: 0.00781, write: 0.0418}, error: 0.71}
    - {ops: [output], when: {"input.shape[-1]": {max: 32}},
       cycles: {start: 2390, read: 0.0418, write: 0.256}, error: 0.18}
    - {ops: [output], cycles: {start: 3940, read: 0.00781, write: 0.111}, error: 0.18}
    - {cycles: {start: 5110, read: 0.222}, error: 1.45}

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
  error: 0.22
  reshape_moves_data: true
  stacked_channels: 32

timing:
  tile: {channels: 32, rows: 8, columns: 4}
  fused: [BatchNormalization, Clip, Relu]
  habits: [patches_as_channels]
  largest_kernel: 7
  rates:
    - {ops: [Conv], when: {input.rank: [5], "input[1].shape[1]": [1], group: {min: 2}},
       cycles: {start: 3360, compute: 0.0392, read: 0.0755, write: 0.145, weight: 2.02}, error: 0.25}
    - {ops: [Conv], when: {input.rank: [5], kernel_shape: {min: 5}},
       cycles: {start: 142000, read: 0.372, weight: 0.297}, error: 0.81}
    - {ops: [Conv], when: {input.rank: [5]},
       cycles: {start: 9320, compute: 0.311, read: 0.0466, weight: 0.0347}, error: 0.30}
    - {ops: [Conv], when: [{input.rank: [3], kernel_shape: [1]}, {input.rank: [4], "input.shape[2]": [1], kernel_shape: [1]}],
       cycles: {start: 4600, read: 0.00781, write: 0.017, weight: 0.042}, error: 0.19}
    - {ops: [Conv], when: [{input.rank: [3], strides: [1]}, {input.rank: [4], "input.shape[2]": [1], strides: [1]}],
       cycles: {start: 2160, read: 0.0451, write: 0.0329, weight: 0.166}, error: 0.58}
    - {ops: [Conv], when: [{input.rank: [3]}, {"input.shape[2]": [1]}],
       cycles: {start: 9550, compute: 0.933, read: 0.0174, weight: 0.171}, error: 0.65}
    - {ops: [Conv], when: {kernel_shape: {max: 7}, "input[1].shape[1]": [1], group: {min: 2}, strides: [1], dilations: [1]},
       cycles: {start: 1410, compute: 0.308, read: 0.00781}, error: 0.19}
    - {ops: [Conv], when: {kernel_shape: {max: 7}, "input[1].shape[1]": [1], group: {min: 2}, strides: [1]},
       cycles: {start: 177, read: 0.00781, write: 0.108}, error: 0.91}
    - {ops: [Conv], when: {kernel_shape: {max: 8}, "input.shape[1]": [1], strides: [1], dilations: [1]},
       cycles: {start: 4850, compute: 0.169, read: 0.00781, weight: 0.99}, error: 0.19}
    - {ops: [Conv], when: {kernel_shape: {max: 8}, "input.shape[1]": {max: 4}, input.positions: {max: 4096}, strides: [1]},
       cycles: {compute: 0.228, read: 0.0689, weight: 0.0839}, error: 0.19}
    - {ops: [Conv], when: {kernel_shape: {max: 8}, "input.shape[1]": {max: 4}, strides: [1], dilations: [1]},
       cycles: {start: 27000, compute: 0.0914, read: 0.0108, write: 0.000697, weight: 5.19}, error: 0.19}
    - {ops: [Conv], when: {kernel_shape: {max: 8}, strides: [1], dilations: [1]},
       cycles: {start: 605, compute: 0.23, read: 0.00876, write: 0.0181, weight: 0.0251}, error: 0.38}
    - {ops: [Conv], when: {kernel_shape: {max: 8}, strides: [1]},
       cycles: {start: 9470, read: 0.00781, write: 0.176, weight: 0.0415}, error: 0.21}
    - {ops: [Conv], when: {"input.shape[1]": [1], strides: [1]},
       cycles: {start: 157000, compute: 0.704, read: 0.341}, error: 0.19}
    - {ops: [Conv], when: {"input.shape[1]": {max: 4}, strides: [1]},
       cycles: {start: 62800, compute: 0.643, read: 0.36, weight: 2.2}, error: 0.50}
    - {ops: [Conv], when: {strides: [1]},
       cycles: {start: 63800, read: 0.00781, write: 1.15, weight: 0.0317}, error: 0.35}
    - {ops: [Conv], when: {"input.shape[1]": {max: 4}, kernel_shape: {max: 3}},
       cycles: {start: 3890, compute: 0.482, read: 0.0374}, error: 0.20}
    - {ops: [Conv], when: {"input.shape[1]": [1], strides: [2]},
       cycles: {start: 4330, compute: 0.498, read: 0.0294}, error: 0.21}
    - {ops: [Conv], when: {"input.shape[1]": {max: 4}, strides: [2]},
       cycles: {start: 3840, compute: 0.606, read: 0.0536}, error: 0.19}
    - {ops: [Conv], when: {"input.shape[1]": {max: 4}},
       cycles: {read: 0.0871, write: 0.0226, weight: 0.206}, error: 0.67}
    - {ops: [Conv], cycles: {start: 11300, compute: 0.706, read: 0.00781, write: 0.0413, weight: 0.0283}, error: 0.48}
    - {ops: [ConvTranspose], when: {input.rank: [5]},
       cycles: {start: 37800, compute: 3.2, read: 0.00781, write: 0.125, weight: 0.308}, error: 0.40}
    - {ops: [ConvTranspose], cycles: {compute: 0.58, read: 0.026, write: 0.0179, weight: 0.127}, error: 0.25}
    - {ops: [Gemm, MatMul], cycles: {start: 23600, compute: 2.44, read: 0.101, weight: 2.64}, error: 0.19}
    - {ops: [AveragePool, MaxPool], when: {input.rank: [3, 5]},
       cycles: {start: 8780, compute: 0.00489, read: 0.0884, weight: 0.02}, error: 4.61}
    - {ops: [AveragePool, MaxPool], when: {strides: {min: 2}},
       cycles: {start: 15700, compute: 0.303, read: 0.00781, weight: 0.02}, error: 1.77}
    - {ops: [MaxPool], when: {"kernel_shape[0]": [1]},
       cycles: {start: 1170, read: 0.093, weight: 0.02}, error: 0.76}
    - {ops: [MaxPool], when: {"kernel_shape[1]": [1]},
       cycles: {start: 337000, compute: 7.99, read: 0.00781, weight: 0.02}, error: 0.19}
    - {ops: [MaxPool], when: {kernel_shape: {max: 9}},
       cycles: {start: 42100, compute: 0.233, read: 0.00781, weight: 0.02}, error: 0.69}
    - {ops: [AveragePool], when: {kernel_shape: {max: 9}},
       cycles: {start: 46000, compute: 0.0335, read: 0.0568, weight: 0.02}, error: 1.26}
    - {ops: [AveragePool, MaxPool], cycles: {start: 82600, read: 0.00781, weight: 0.02}, error: 4.60}
    - {ops: [GlobalAveragePool, ReduceMean], cycles: {read: 0.00781}, error: 1.83}
    - {ops: [Resize], cycles: {start: 5660, read: 0.0222, write: 0.0581}, error: 0.40}
    - {ops: [Concat, Pad, Slice, Split], when: {"inputs.shape[1]": {max: 4}, steps: [1]},
       cycles: {compute: 0.5, read: 0.00781, write: 0.0686}, error: 0.27}
    - {ops: [Slice, Split], when: {axes: [1], steps: [1]},
       cycles: {start: 1540, read: 0.00781, write: 0.0148}, error: 0.19}
    - {ops: [Slice, Split], when: {steps: [1]},
       cycles: {start: 3110, read: 0.00781}, error: 0.19}
    - {ops: [Slice], cycles: {start: 5560, read: 0.00781, write: 0.353}, error: 1.40}
    - {ops: [Concat], when: {axes: [1]},
       cycles: {read: 0.00781}, error: 0.24}
    - {ops: [Concat], cycles: {read: 0.00781}, error: 2.36}
    - {ops: [Pad], cycles: {start: 4330, read: 0.00781, write: 0.189}, error: 0.21}
    - {ops: [DepthToSpace], cycles: {start: 3850, read: 0.0917, write: 0.0073}, error: 0.94}
    - {ops: [SpaceToDepth], when: {"input.shape[1]": [1], blocksize: [2]},
       cycles: {compute: 0.5, read: 0.388}, error: 0.19}
    - {ops: [SpaceToDepth], when: {"input.shape[1]": {max: 4}, blocksize: [2]},
       cycles: {start: 437, compute: 0.5, read: 0.00781}, error: 0.19}
    - {ops: [SpaceToDepth], when: {"input.shape[1]": {max: 4}},
       cycles: {start: 3240, compute: 0.5, read: 0.00781}, error: 0.44}
    - {ops: [SpaceToDepth], cycles: {start: 3750, read: 0.0928}, error: 0.42}
    - {ops: [Transpose], when: [{"input.shape[1]": {max: 4}}, {"output.shape[1]": {max: 4}}],
       cycles: {read: 0.00781, write: 0.0268}, error: 0.72}
    - {ops: [Transpose], when: {"perm[1]": [1]},
       cycles: {start: 819, read: 0.00781, write: 0.00726}, error: 0.45}
    - {ops: [Transpose], cycles: {start: 7170, read: 0.0987, write: 0.0262}, error: 0.54}
    - {ops: [Flatten, Reshape, Squeeze, Unsqueeze], when: {"output.shape[1]": {same_as: "input.shape[1]"}},
       cycles: {start: 7870, read: 0.129}, error: 0.55}
    - {ops: [Flatten, Reshape, Squeeze, Unsqueeze], when: {"input.shape[1]": {max: 64}},
       cycles: {start: 9950, read: 0.027, write: 0.0664}, error: 0.94}
    - {ops: [Flatten, Reshape, Squeeze, Unsqueeze], cycles: {start: 39300, read: 0.165, write: 0.326}, error: 0.19}
    - {ops: [Add, Max, Mul, Sub], when: {input.positions: {max: 512}},
       cycles: {start: 1750, read: 0.00781, write: 0.0746}, error: 0.50}
    - {ops: [Add, Max, Mul, Sub], cycles: {read: 0.0152, write: 0.00393}, error: 2.10}
    - {ops: [Clip, HardSigmoid, Relu, Sigmoid, Tanh], cycles: {start: 1020, read: 0.00781}, error: 0.54}
    - {ops: [input], when: {input.rank: [3]},
       cycles: {read: 0.00781, write: 0.178}, error: 0.21}
    - {ops: [input], when: {"input.shape[1]": [1]},
       cycles: {start: 2140, read: 0.00781}, error: 0.30}
    - {ops: [input], when: {"input.shape[1]": {max: 4}},
       cycles: {start: 5050, read: 0.00781, write: 0.142}, error: 0.19}
    - {ops: [input], when: {"input.shape[-1]": {max: 32}},
       cycles: {start: 5400, read: 0.00781, write: 0.577}, error: 0.19}
    - {ops: [input], cycles: {start: 4690, read: 0.143, write: 0.0903}, error: 0.19}
    - {ops: [output], when: {input.rank: [3]},
       cycles: {read: 0.00781}, error: 0.40}
    - {ops: [output], when: {"input.shape[-1]": {max: 32}},
       cycles: {start: 2940, read: 0.0485, write: 0.243}, error: 0.22}
    - {ops: [output], cycles: {start: 4900, read: 0.00781, write: 0.0929}, error: 0.19}
    - {cycles: {start: 4800, read: 0.228}, error: 1.44}

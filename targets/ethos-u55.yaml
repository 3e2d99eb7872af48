format: 1
name: ethos-u55
description: Arm Ethos-U55 with 64 or more multipliers
evidence: vendor_compiler
sweep: {probes: 266, agreed: 259}
vendor: {name: vela, platform: ethos-u55-128, quantize: true}
sdk_version: Vela 5.2.0
sources:
  - ethos-u-vela 5.2.0, the report of `vela --supported-ops-report`
  - ethos-u-vela 5.2.0, ethosu/vela/architecture_features.py and tflite_graph_optimiser.py
  - nxp-imx/ethos-u-vela at a6f6566, SUPPORTED_OPS.md
  - trial compiles with Vela 5.2.0, through onnx2tf 2.6.9 and TensorFlow 2.21

# Vela reads TFLite or TOSA, so no opset applies. The device computes in int8, uint8 and int16; `dtypes` is left out
# because a float model is quantized on its way to TFLite.
# Operators are placed as they come out of onnx2tf and TensorFlow's quantizer. Another converter may do better.
# Buffer sizes are left out because Vela tiles layers for the internal buffer itself.
# Not expressible: the bound on the sum of a filter's weights; Vela's weight coding; a mean's axes of under 4096; the
# factors of a Resize that aligns corners; 1-D pools and ConvTransposes, which it takes; and Boolean outputs of the
# model, which it refuses.
tensor:
  rank: {max: 4}
  channels: {max: 65535}
  height: {max: 65535}
  width: {max: 65535}
  unknown_sizes: host

# The silicon's dilations are 1 and 2, and Vela lowers larger ones. It splits groups too.
conv:
  - &conv
    kernel_h: {max: 64}
    stride: {max: 3}
    dilation: [1, 2]
    products:
      - {of: [kernel_h, kernel_w], max: 4096}
  - {<<: *conv, stride: [1], dilation: any}
conv1d: {stride: {max: 3}, kernel: {max: 64}, dilation: [1, 2]}

conv_transpose:
  <<: *conv  # the limits on the kernel are a safe choice
  stride: [1, 2]
  dilation: [1]  # onnx2tf fails on others
  require: [equal_strides]

# Any padding but TFLite's own becomes a Pad with minus infinity, which takes a MaxPool to the CPU.
pool:
  - &pool
    kernel_h: {max: 256}
    pad: [0]
    dilation: [1]
    products:
      - {of: [kernel_h, kernel_w], max: 65536}
    require: [no_ceil_mode]
  - {<<: *pool, stride: [1], pad: any, require: [size_keeping_pads]}
average_pool:
  - *pool
  - {kernel: {max: 8}, stride: {max: 3}, dilation: [1]}

# What Vela does not take stays in the TFLite model, for the CPU. That includes control flow.
other_windows: host
other_ops: host
ops:
  # Products
  Conv:
    legal_if:  # Vela stops at a dense Conv with a larger stride and a Pad before it.
      - {strides: {max: 3}}
      - {group: {min: 2, same_as: "input.shape[1]"}}
  ConvTranspose: {legal_if: {dilations: [1]}, npu_if: {output_padding: [0]}}
  Einsum: true
  Gemm: true
  MatMul: true

  # Pools, reductions and norms
  MaxPool: {legal_if: {dilations: [1]}}
  ArgMax: {npu_if: {axes: [1], axis_size: {max: 127}}}
  GlobalAveragePool: {npu_if: &single {"input.shape[-4]": [1]}}
  ReduceMean:
    npu_if:  # over the channels only if the map is a line
      - {<<: *single, axes: {none_of: [1]}}
      - {<<: *single, "input.shape[2]": [1]}
      - {<<: *single, "input.shape[3]": [1]}
      - {input.rank: {max: 3}}
  Softmax: {npu_if: {input.positions: {max: 65535}}}
  BatchNormalization: true
  GlobalMaxPool: true
  InstanceNormalization: true
  LayerNormalization: true
  LpNormalization: true
  MeanVarianceNormalization: true
  ReduceL1: true
  ReduceMax: true
  ReduceMin: true
  ReduceSum: true

  # Moving data
  DepthToSpace: host  # Vela has none. onnx2tf can spell the CRD order as a Transpose, but fails on some graphs.
  Pad: {npu_if: {computed_inputs: [1], value: {min: -65504}}}  # A huge value spoils the quantization.
  Resize:
    npu_if:
      - &resize
        mode: [nearest]
        coordinate_transformation_mode: {none_of: [align_corners]}
        scale[0]: [1]
        scale[1]: [1]
        scale[2]: [1, 2, 4, 8]
        scale[3]: {same_as: "scale[2]"}
      - {<<: *resize, mode: [linear], "scale[2]": [1, 2]}
      - {<<: *resize, mode: [linear], coordinate_transformation_mode: [asymmetric]}
      - {input.positions: [1]}
      - {mode: [cubic]}  # converted to two MatMuls
  Slice:
    npu_if:
      - {computed_inputs: [1], steps: [1]}
      - {computed_inputs: [1], steps: {min: -1}, input.rank: [4], axes: [2, 3]}
  Concat: true
  Dropout: true
  Expand: true
  Flatten: true
  Reshape: true
  Split: true
  Squeeze: true
  Tile: true
  Transpose: true
  Unsqueeze: true

  # Elementwise. Vela has Neg and Elu too, but the quantizer leaves them in float.
  Div: {npu_if: {"input[1].constant": true}}
  Pow: {npu_if: {"input[1].size": [1], "input[1].value": [-0.5, 2, 3]}}
  Abs: true
  Add: true
  Celu: true
  Clip: true
  Exp: true
  Gelu: true
  HardSigmoid: true
  HardSwish: true
  LeakyRelu: true
  Log: true
  Max: true
  Mean: true
  Min: true
  Mish: true
  Mul: true
  PRelu: true
  Relu: true
  Sigmoid: true
  Softplus: true
  Sub: true
  Tanh: true

  # The converter fails on these, so Vela was not asked.
  Acos: unknown
  Asin: unknown
  Asinh: unknown
  Atan: unknown
  Cosh: unknown
  Erf: unknown
  GRU: unknown
  GridSample: unknown
  LSTM: unknown
  RMSNormalization: unknown
  RNN: unknown
  RoiAlign: unknown
  Sinh: unknown
  Tan: unknown

avoid:
  # On the way to Vela the Pad goes back into the pool, which is then too large for the NPU.
  - {ops: [AveragePool], when: {input.producer: [Pad]}, unless: {kernel_shape: {max: 8}}}

# The larger configurations work on 2 or 4 pixels at once, which is not expressible and scales all layers alike.
array:
  input_lanes: 8
  output_lanes: 8
  depthwise: channels  # assumed
memory: {bytes_per_cycle: 8}  # the 64-bit AXI port, as Vela models it
cost:
  error: 0.9  # measured: nine in ten of 10 small networks are within this of Vela's cycles
  single_sums: true
  stacked_channels: 8  # seen: Vela's copies of thinner maps cost far more than their bytes

format: 1
name: tidl
description: Texas Instruments C7x/MMA, through TIDL
evidence: documents
sdk_version: edgeai-tidl-tools at 4ccf3d6
sources:
  - TexasInstruments/edgeai-tidl-tools at 4ccf3d6, docs/operators.md
  - TexasInstruments/edgeai-tidl-tools at 95ba2c7, docs/supported_ops_rts_versions.md and tidl_fsg_quantization.md

# The device computes in 8 and 16 bits. `dtypes` is left out because TIDL quantizes float models itself.
# Unknown, and so left out: the largest kernel at stride 1, a Conv's dilation and channels, the multiplier array,
# buffers, and whether even kernels and asymmetric pads work by now.
# So are symbolic sizes, on which the table is silent.
# Not expressible: pads no wider than the input (AM62A, AM67A), and the signs of a MatMul's operands.
opset: {max: 21}
tensor:
  rank: {max: 4}  # Reshape, Transpose, Add and Concat alone take 6
  batch: [1]      # Slice takes no other

# Stride 3 is left out because some chips refuse it. Groups are unknown, and [1] is a safe choice.
conv:
  - {stride: [1], groups: [1]}
  - {stride: [2], groups: [1], kernel: {max: 7}}
  - {stride: [4], groups: [1], kernel: [11]}

# Below, `dilation: [1]` is documented for ConvTranspose and a safe choice elsewhere.
depthwise:
  - {kernel: [3, 5, 7], stride: [1, 2], dilation: [1], require: [square_kernel, equal_strides]}
  - {kernel_h: [1], kernel_w: [3], stride: [1], dilation: [1]}
conv_transpose: {kernel: [2, 3, 4], stride: [2], dilation: [1], groups: [1], require: [square_kernel]}

# The sizes that the vendor has validated, which leave out 2x2 at stride 1.
pool:
  - {kernel: [1, 3], stride: [1], dilation: [1], require: [square_kernel]}
  - {kernel: {max: 3}, stride: [2], dilation: [1], require: [square_kernel]}

# onnxruntime runs all the rest on the Arm cores, control flow included.
other_ops: host
ops:
  # Products
  Conv: {npu_if: {computed_inputs: [1], input.constant: false}}
  ConvTranspose: {npu_if: {computed_inputs: [1], input.constant: false}}
  DeformConv: {npu_if: {"input[1].shape[2]": [3], "input[1].shape[3]": [3], strides: [1]}}
  Gemm:
    npu_if:  # The bias is one row.
      - {<<: &gemm {computed_inputs: [1], transA: [0], alpha: [1], beta: [1]}, input_count: [2]}
      - {<<: *gemm, "input[2].size": {same_as: "output.shape[1]"}, "input[2].shape[-1]": {same_as: "output.shape[1]"}}
  MatMul: {npu_if: {"input[1].rank": {min: 2}}}

  # Pools, reductions and norms
  MaxPool: {npu_if: {output_count: [1]}}
  GlobalAveragePool: {npu_if: {input.positions: {max: 1024}}}
  ArgMax: &arg {npu_if: {axes: [-3], keepdims: [1], select_last_index: [0]}}
  ArgMin: *arg
  ReduceMax: &extreme {npu_if: {axes: [-2], keepdims: [1]}}
  ReduceMin: *extreme
  ReduceMean: true
  ReduceSum: true
  Softmax: {npu_if: {axes: [-2, -1]}}
  TopK: {npu_if: {axes: [-2, -1], sorted: [1], computed_inputs: [1]}}
  BatchNormalization: {npu_if: {computed_inputs: [1], training_mode: [0]}}
  InstanceNormalization: true
  LayerNormalization: {npu_if: {axes: [-1]}}

  # Moving data
  Concat: {npu_if: {axes: [-3, -2, -1]}}
  Expand: {npu_if: {"input[1].constant": true}}
  Gather:
    npu_if:  # The axes before `axis` have one element.
      - {<<: &gather {input.constant: false, input.rank: {min: 2}, "input[1].rank": [1]}, axes: [0]}
      - {<<: *gather, axes: [1], "input.shape[0]": [1]}
      - {<<: *gather, axes: [2], "input.shape[0]": [1], "input.shape[1]": [1]}
      - {<<: *gather, axes: [3], "input.shape[0]": [1], "input.shape[1]": [1], "input.shape[2]": [1]}
  GridSample: {npu_if: {mode: [nearest, bilinear, linear], padding_mode: [zeros], input.rank: [4]}}
  Pad: {npu_if: {mode: [constant], value: [0], axes: [-2, -1]}}
  Reshape: {npu_if: {computed_inputs: [1], allowzero: [0]}}
  Resize:
    npu_if:
      - &resize
        mode: [linear]
        coordinate_transformation_mode: [half_pixel, pytorch_half_pixel]
        scale[-4]: [1]
        scale[-3]: [1]
        scale[-2]: [1, 2, 4, 8, 16, 32, 64, 128, 256]  # any power of two
        scale[-1]: {same_as: "scale[-2]"}
        antialias: [0]
        exclude_outside: [0]
        keep_aspect_ratio_policy: [stretch]
      - {<<: *resize, mode: [nearest], nearest_mode: [round_prefer_ceil]}
      - {<<: *resize, mode: [nearest], nearest_mode: [floor], coordinate_transformation_mode: [asymmetric]}
  ScatterElements: {npu_if: {input.value: [0], reduction: [none], axes: [-1], "input[2].shape[-3]": [1]}}
  ScatterND: {npu_if: {input.value: [0], reduction: {none_of: [mul]}, "input[2].shape[-3]": [1]}}
  Slice: {npu_if: {<<: &cut {input.rank: [4], axes: [1, 2, 3], computed_inputs: [1]}, steps: [1]}}
  Split: {npu_if: *cut}
  DepthToSpace: true
  Flatten: true
  SpaceToDepth: true
  Squeeze: true
  Transpose: true
  Unsqueeze: true

  # Elementwise
  Add: &binary {npu_if: {input_count: [2]}}
  Div: *binary
  Max: *binary
  Min: *binary
  Mul: *binary
  Sub: *binary
  Sum: true
  Clip: {npu_if: {min: {max: 0}, max: {min: 0, none_of: [0]}}}
  Pow: {npu_if: {"input[1].constant": true, "input[1].size": [1]}}
  PRelu: {npu_if: {"input[1].constant": true, "broadcast[1]": [scalar, channel]}}
  Abs: true
  Acos: true
  Asin: true
  Asinh: true
  Atan: true
  Cos: true
  Cosh: true
  Elu: true
  Exp: true
  Floor: true
  HardSigmoid: true
  HardSwish: true
  LeakyRelu: true
  Log: true
  Mish: true
  Neg: true
  Relu: true
  Sigmoid: true
  Sin: true
  Sinh: true
  Sqrt: true
  Tan: true
  Tanh: true

  # These depend on their neighbours.
  Cast: unknown  # accelerated at the model's inputs and outputs only
  Erf: unknown   # accelerated as part of a GELU only

# With no array to count cycles on, the penalty keeps rewrites from spending many nodes to save a few multiplications.
# It is chosen, not measured.
cost:
  node_penalty: 1000000
  single_sums: true  # its toolchain quantizes, and would round each partial sum

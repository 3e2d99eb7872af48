format: 1
name: k230
description: Kendryte K230
evidence: vendor_compiler
sdk_version: nncase 2.11.0
sources:
  - kendryte/k230_docs at 5c9cc5f, en/00_hardware/K230_datasheet.md, section 1.2.2
  - trial compiles with nncase 2.11.0, for the rank and for what runs on the CPU

# The device computes in int8 and int16. `dtypes` is left out because nncase quantizes float models itself.
# Unknown, and so left out: the opset, the multiplier array, buffers and the weight format.
tensor:
  rank: {max: 4}  # nncase refuses 3-D networks, and builds batched 2-D ones

# The datasheet lists these operators and gives no limits. nncase splits large kernels itself.
conv: true
conv_transpose: true
pool:
  dilation: [1]  # unknown; a safe choice

# nncase takes 0.6 s or more for each Conv, and longer the more there are. The figure is chosen, not measured:
# it puts the size of the graph before nearly everything else.
cost: {node_penalty: 1000000000, single_sums: true}

# Linear Resize is accepted, but was inaccurate in nncase's simulator.
ops:
  Slice: {host: true}
  Split: {host: true}
  Concat: {host: true}
  Reshape: {host: true}
  SpaceToDepth: {host: true}
  DepthToSpace: {host: true}

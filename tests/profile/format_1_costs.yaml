# The keys of the fitted cost model. Users' files look like this, so it must load for ever.
format: 1
name: every-cost-key
conv_transpose3d: true
pool3d: true
ops:
  Transpose: {tiles: false}
avoid:
  - {ops: [Conv], when: {input.producer: [Pad]}, unless: {group: [1]}}
slow:
  - {ops: [GlobalAveragePool], when: {input.positions: {min: 4096}}}
array: {input_lanes: 8, output_lanes: 8}
cost: {error: 0.1}
timing:
  tile: {channels: 8, rows: 2, columns: 4}
  positions: 16
  least_passes: 2
  fused: [Add, Relu]
  habits: [groups_as_dense]
  largest_kernel: 7
  largest_stride: 7
  largest_filter: 1536
  rates:
    - {ops: [Conv], overlap: true, cycles: {start: 10, compute: 1, read: 0.1, write: 0.1, weight: 0.1}, error: 0.05}

# The keys that 0.2.0 added to format 1. Users' files look like this, so it must load for ever: never edit it.
format: 1
name: every-added-key
float_type: float16
tensor: {rank: {max: 4}, otherwise: host, symbolic_inputs: false, unknown_sizes: host}
other_windows: host
ops:
  Erf: host
  Slice: {step: [1], otherwise: host}
  Trilu: unknown
  Hardmax: {unknown: true}
  com.microsoft::FusedConv: true
  Resize:
    legal_if: {mode: {none_of: [cubic]}, "inputs.rank": {max: 4}}
    npu_if:
      - {mode: [nearest], "scale[2]": {one_of: [2, 4, 8], same_as: "scale[3]"}}
      - {"input.shape[1]": {min: 8, multiple_of: 8}, "input[1].constant": true}
other_ops: host
fuses: [gelu, attention, channel_norm]
conv_transpose1d: {kernel: {max: 4}}
pool1d: true
memory: {total_weight_bytes: 4 MiB, total_activation_bytes: 2 MiB, total_bytes: 5 MiB, channels_last: true}
cost: {host_penalty: 50000}
sweep: {agreed: 212, probes: 215}
vendor: {name: rknn, platform: rk3588, quantize: true}

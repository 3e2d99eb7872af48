name: wide_chip
description: An imaginary chip whose kernels are one row high, and that cannot divide
tensor:
  rank: {max: 4}
conv:
  kernel_h: [1]
  kernel_w: {max: 15}
ops:
  Div: false

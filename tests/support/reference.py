"""Convolutions and pools in plain float64 NumPy, tap by tap. It shares nothing with the compiler."""

import numpy as np


def _taps(x, kernel, strides, dilations, pads, fill, ceil=False):
    """For each tap, the input that it reads at every output position."""
    rank, sizes = len(kernel), []
    for i, size in enumerate(x.shape[2:]):
        room = size + pads[i] + pads[i + rank] - (kernel[i] - 1) * dilations[i] - 1
        count = (-(-room // strides[i]) if ceil else room // strides[i]) + 1
        sizes.append(count - (ceil and (count - 1) * strides[i] >= size + pads[i]))
    padded = np.pad(
        x.astype(float), [(0, 0), (0, 0), *zip(pads[:rank], pads[rank:], strict=True)], constant_values=fill
    )
    padded = np.pad(padded, [(0, 0), (0, 0), *((0, stride) for stride in strides)], constant_values=np.nan)
    for tap in np.ndindex(*kernel):
        axes = zip(tap, dilations, sizes, strides, strict=True)
        yield tap, padded[(..., *(slice(t * d, t * d + (n - 1) * s + 1, s) for t, d, n, s in axes))]


def conv(x, w, bias, strides, dilations, pads, group):
    grouped, total = w.reshape(group, -1, *w.shape[1:]), 0
    for tap, seen in _taps(x, w.shape[2:], strides, dilations, pads, 0):
        total = total + np.einsum(
            "ngc...,goc->ngo...", seen.reshape(len(x), group, -1, *seen.shape[2:]), grouped[(..., *tap)]
        )
    return total.reshape(len(x), -1, *total.shape[3:]) + bias.reshape(-1, *[1] * len(strides))


def conv_transpose(x, w, bias, strides, dilations, pads, group, output_padding):
    rank, grouped = len(strides), w.reshape(group, -1, *w.shape[1:]).astype(float)
    axes = zip(x.shape[2:], strides, w.shape[2:], dilations, output_padding, strict=True)
    full = [(n - 1) * s + (k - 1) * d + 1 + extra for n, s, k, d, extra in axes]
    y = np.zeros((len(x), group, w.shape[1], *full))
    for tap in np.ndindex(*w.shape[2:]):
        axes = zip(tap, dilations, x.shape[2:], strides, strict=True)
        where = (..., *(slice(t * d, t * d + (n - 1) * s + 1, s) for t, d, n, s in axes))
        y[where] += np.einsum("ngc...,gco->ngo...", x.reshape(len(x), group, -1, *x.shape[2:]), grouped[(..., *tap)])
    y = y[(..., *(slice(pads[i], full[i] - pads[i + rank]) for i in range(rank)))]
    return y.reshape(len(x), -1, *y.shape[3:]) + bias.reshape(-1, *[1] * rank)


def pool(x, op, kernel_shape, strides, dilations, pads, ceil_mode, count_include_pad=0):
    fill = 0 if count_include_pad else np.nan
    seen = np.stack([each for _, each in _taps(x, kernel_shape, strides, dilations, pads, fill, ceil_mode)])
    return np.nanmax(seen, axis=0) if op == "MaxPool" else np.nanmean(seen, axis=0)

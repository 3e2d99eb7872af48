"""Conv3D as Conv2D: each output frame is the sum, over the kernel's planes, of a plane applied to one input frame.

slices    y[o] = conv(x[i0], w[0]) + conv(x[i1], w[1]) + ...       taps on padding are skipped
channels  y[o] = conv(concat(x[i0], x[i1], ...), concat(w[0], w[1], ...))
batch     either of those for all frames at once, as [D*N, C, H, W]
rows      either of those for all frames at once, as [N, C, D*(H+gap), W], with zeros between the frames
bands     a run of frames as channels of one dense Conv, which fills the lanes of a thin layer
woven     the frames' rows in turn, [N, C, H*D, W]: a Conv with D times the stride gives each output frame in one sum
depth     all frames as channels, [N, C*D, H, W], which moves nothing
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from math import prod

from convlower.build import Builder, Tensor
from convlower.build.concats import concat_groups
from convlower.build.windows import crop_to
from convlower.device import Device
from convlower.errors import Decline
from convlower.geometry import NO_TAP, Axis, ceil_div, plain_table
from convlower.layers import Conv, Layer
from convlower.layers.filters import Filters
from convlower.rules import Plan, Stage, plan, window_pass

from .regroup import Blocks, block_lengths, in_blocks, promising

Terms = Sequence[tuple[int, Tensor]]  # Taps along depth, each with the frame that it reads.
Combine = Callable[[Builder, Conv, Terms], Tensor]
_ROWS_BEFORE_FRAMES = (0, 1, 3, 2, 4)
_MOST_WOVEN_FRAMES = 6  # With more, most rows of a kernel are zeros.
_MOST_FOLDED_CHANNELS = 1024  # The weights grow with the square of the depth.


@window_pass(Conv, Stage.FORM, again=True)
def frame_by_frame(conv: Conv, device: Device) -> Iterator[Plan]:
    if len(conv.axes) < 3:
        return
    form = device.settings.conv3d
    if form == "batch" and conv.transposed:
        form = "channels"  # Its output frames read different taps, so they cannot share a batch.
    if form in ("auto", "slices"):
        yield plan("slices", _frame_by_frame, _added)
    if form == "channels" or (form == "auto" and conv.kernel[0] > 1):
        yield plan("channels", _frame_by_frame, _stacked)


@window_pass(Conv, Stage.FORM, again=True)
def frames_as_batch(conv: Conv, device: Device) -> Iterator[Plan]:
    if len(conv.axes) < 3 or conv.transposed:
        return
    fits = conv.axes[0].out * conv.batch in device.target.tensor.batch
    if device.settings.conv3d == "batch" or (device.settings.conv3d == "auto" and fits):
        yield from _added_or_stacked("batch", _as_batch, conv)


@window_pass(Conv, Stage.FORM, again=True)
def frames_as_rows(conv: Conv, device: Device) -> Iterator[Plan]:
    if len(conv.axes) == 3 and not conv.transposed and device.settings.conv3d == "auto":
        yield from _added_or_stacked("frames as rows", _as_rows, conv)


@window_pass(Conv, Stage.FORM, again=True)
def frames_in_bands(conv: Conv, device: Device) -> Iterator[Plan]:
    if len(conv.axes) < 3 or conv.transposed or device.settings.conv3d != "auto" or not device.idles(conv):
        return
    depth, *others = conv.axes
    for blocks in promising(conv, device, [block_lengths(depth)[1:], *([1] for _ in others)]):
        yield plan(f"bands of {blocks[0].outputs} frames", _in_bands, blocks)


@window_pass(Conv, Stage.FORM, again=True)
def depth_as_channels(conv: Conv, device: Device) -> Iterator[Plan]:
    """Some vendors' compilers do this themselves, so it is what the other forms have to beat."""
    if len(conv.axes) != 3 or conv.transposed or device.settings.conv3d != "auto" or device.target.timing is None:
        return
    depth = conv.axes[0]
    if depth.size > 1 and max(conv.in_channels * depth.size, conv.out_channels * depth.out) <= _MOST_FOLDED_CHANNELS:
        yield plan("depth as channels", _folded)


@window_pass(Conv, Stage.FORM, again=True)
def frames_woven(conv: Conv, device: Device) -> Iterator[Plan]:
    """A depthwise layer stays depthwise, and needs no Adds. Its kernels have a row of zeros for each frame unread."""
    if len(conv.axes) != 3 or conv.transposed or device.settings.conv3d != "auto" or device.target.timing is None:
        return
    depth = conv.axes[0]
    if not 1 < depth.size <= _MOST_WOVEN_FRAMES:
        return
    if conv.pointwise:
        yield plan("rows of the frames in turn", _pointwise_woven)
    elif conv.depthwise and depth.kernel > 1 and all(map(depth.reads, range(depth.out))):
        yield plan("rows of the frames in turn", _woven)


def _added_or_stacked(
    label: str, build: Callable[[Builder, Conv, Tensor, Combine], Tensor], conv: Conv
) -> Iterator[Plan]:
    yield plan(label, build, _added)
    if conv.kernel[0] > 1:
        yield plan(f"{label} with taps in channels", build, _stacked)


def frames(b: Builder, x: Tensor, axis: Axis) -> list[Terms]:
    """For each output along depth, its taps and their frames."""
    b.sink.reserve(axis.out)
    reads = [axis.reads(output) for output in range(axis.out)]
    needed = sorted({at for each in reads for _, at in each}) or [0]
    parts = b.split(x, 2, [range(at, at + 1) for at in needed])
    frame = {at: b.reshape(part, (*x.shape[:2], *x.shape[3:])) for at, part in zip(needed, parts, strict=True)}
    return [[(tap, frame[at]) for tap, at in each] or [(NO_TAP, frame[needed[0]])] for each in reads]


def stack(b: Builder, layer: Layer, outputs: Sequence[Tensor]) -> Tensor:
    return b.concat([b.reshape(y, (*y.shape[:2], 1, *layer.out_shape[3:])) for y in outputs], 2)


def _frame_by_frame(b: Builder, conv: Conv, x: Tensor, combine: Combine) -> Tensor:
    outputs = frames(b, x, conv.axes[0])
    if combine is _stacked:
        # Frames at the ends see fewer planes, and each set of planes is a constant of its own.
        planes = [tap for taps in {tuple(tap for tap, _ in terms) for terms in outputs} for tap in taps]
        b.sink.note_copies((len(planes) - len(set(planes))) * conv.out_channels * conv.group_in * prod(conv.kernel[1:]))
    return stack(b, conv, [combine(b, conv, terms) for terms in outputs])


def _as_batch(b: Builder, conv: Conv, x: Tensor, combine: Combine) -> Tensor:
    depth, rest = conv.axes[0], range(3, len(x.shape))
    batched = replace(conv, batch=depth.out * conv.batch)
    if batched.batch not in b.device.target.tensor.batch:
        raise Decline(f"the batch form needs a batch of {batched.batch}, and tensor.batch does not allow it")
    pads, runs = _shifts(depth)
    padded = b.pad(b.contiguous(b.transpose(x, (2, 0, 1, *rest))), {0: pads})
    parts = [b.reshape(part, (batched.batch, -1, *x.shape[3:])) for part in b.split(padded, 0, list(runs.values()))]
    y = b.contiguous(combine(b, batched, list(zip(runs, parts, strict=True))))
    return b.transpose(b.reshape(y, (depth.out, conv.batch, *y.shape[1:])), (1, 2, 0, *rest))


def _as_rows(b: Builder, conv: Conv, x: Tensor, combine: Combine) -> Tensor:
    depth, rows, columns = conv.axes
    outputs = max(ceil_div(rows.size + max(rows.pads), rows.stride), rows.out)  # Of each frame with its gap.
    tall = replace(rows, size=depth.out * outputs * rows.stride).with_outputs(depth.out * outputs)
    pads, runs = _shifts(depth)
    gap = (outputs * rows.stride - rows.size) * columns.size
    flat = b.pad(b.reshape(b.contiguous(x), (*x.shape[:3], -1)), {2: pads, 3: (0, gap)})
    padded = b.reshape(flat, (*flat.shape[:3], -1, columns.size))
    parts = [b.reshape(part, (*x.shape[:2], tall.size, -1)) for part in b.split(padded, 2, list(runs.values()))]
    y = b.contiguous(combine(b, conv.on((depth, tall, columns)), list(zip(runs, parts, strict=True))))
    return crop_to(b, b.reshape(y, (*y.shape[:2], depth.out, outputs, columns.out)), conv.out_shape)


def _shifts(depth: Axis) -> tuple[tuple[int, int], dict[int, range]]:
    """The pads along depth, and for each tap the padded frames that it reads for all the outputs."""
    taps = depth.live_taps() or range(1)
    reach = depth.taps(taps).tight()
    starts = {tap: index * reach.dilation for index, tap in enumerate(taps)}
    return reach.pads, {tap: range(start, reach.padded, reach.stride)[: depth.out] for tap, start in starts.items()}


def _in_bands(b: Builder, conv: Conv, x: Tensor, blocks: Blocks) -> Tensor:
    return in_blocks(b, conv, x, blocks, lambda banded, folded: _frame_by_frame(b, banded, folded, _added))


def _folded(b: Builder, conv: Conv, x: Tensor) -> Tensor:
    """Channels become (channel, frame), which is the order that a clip is stored in."""
    depth, *plane = conv.axes
    flat = conv.blocked([(depth.size, depth.out), (1, 1), (1, 1)]).on(plane)
    if old := flat.filters:
        by_frame = old.values.reshape(flat.out_channels, depth.size, conv.group_in, *flat.kernel)
        values = by_frame.swapaxes(1, 2).reshape(old.values.shape)
        flat = replace(flat, filters=Filters(old.name, values, old.scales, old.bias, old.bias_scales))
    return b.reshape(b.apply(flat, b.reshape(b.contiguous(x), flat.in_shape)), conv.out_shape)


def _weave(b: Builder, x: Tensor) -> Tensor:
    return b.reshape(b.contiguous(b.transpose(x, _ROWS_BEFORE_FRAMES)), (*x.shape[:2], -1, x.shape[4]))


def _pointwise_woven(b: Builder, conv: Conv, x: Tensor) -> Tensor:
    """It pays where the next layer wants that order, and has more channels to move."""
    frames, rows, columns = x.shape[2:]
    y = b.apply(conv.on((Axis(rows * frames), Axis(columns))), _weave(b, x))
    return b.transpose(b.reshape(y, (*y.shape[:2], rows, frames, columns)), _ROWS_BEFORE_FRAMES)


def _woven(b: Builder, conv: Conv, x: Tensor) -> Tensor:
    depth, rows, columns = conv.axes
    woven = _weave(b, x)
    planes_as_rows, outputs = conv.on((Axis(rows.size, depth.kernel * rows.kernel), columns)), []
    for reads in map(depth.reads, range(depth.out)):
        first = min(frame for _, frame in reads)
        taps = {
            row * rows.dilation * depth.size + frame - first: plane * rows.kernel + row
            for plane, frame in reads
            for row in range(rows.kernel)
        }
        tall = Axis(woven.shape[2], max(taps) + 1, rows.stride * depth.size, 1, rows.pad_begin * depth.size - first)
        tables = plain_table([taps.get(at, NO_TAP) for at in range(tall.kernel)]), plain_table(range(columns.kernel))
        outputs.append(b.apply(planes_as_rows.rearranged((tall.with_outputs(rows.out), columns), tables), woven))
    return stack(b, conv, outputs)


def _added(b: Builder, conv: Conv, terms: Terms) -> Tensor:
    return b.add_up(conv, ((_planes(conv, [tap]), frame) for tap, frame in terms))


def _stacked(b: Builder, conv: Conv, terms: Terms) -> Tensor:
    if conv.tap_mask is not None:
        terms = [(tap, frame) for tap, frame in terms if not _planes(conv, [tap]).is_zero] or terms[:1]
    taps, stack = [tap for tap, _ in terms], concat_groups(b, [x for _, x in terms], conv.groups)
    if conv.groups > 1 or NO_TAP in taps or taps != list(range(taps[0], taps[-1] + 1)):
        return b.apply(_planes(conv, taps), stack)
    # Frames at the ends take some channels of the weights of those in the middle, which needs no copy in memory.
    channels = range(taps[0] * conv.group_in, (taps[-1] + 1) * conv.group_in)
    return b.apply(_planes(conv, range(conv.kernel[0])).some_channels(range(conv.group_out), channels), stack)


def _planes(conv: Conv, taps: Sequence[int]) -> Conv:
    """The layer of one axis less that applies these planes to frames stacked on channels."""
    depth, rest = (tuple((tap,) for tap in taps),), conv.axes[1:]
    return conv.rearranged((Axis(1), *rest), [depth, *(plain_table(range(axis.kernel)) for axis in rest)]).on(rest)

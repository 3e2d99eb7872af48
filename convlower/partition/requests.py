"""`--cut-at`: cuts that the user names."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from difflib import get_close_matches

from convlower.errors import InputError
from convlower.partition.source import Source
from convlower.partition.stages import Demands, Partition


def named_tensors(source: Source, names: Iterable[str]) -> list[str]:
    """The tensors to cut at. A node stands for its results, and a tensor that is then quantized for its integers."""
    return list(dict.fromkeys(tensor for name in names for tensor in _tensors(source, name)))


def _tensors(source: Source, name: str) -> list[str]:
    if name in source.makers:
        named = [name]
    elif name in source.positions:
        named = source.results(source.positions[name])
    elif name in source.inputs:
        raise InputError(f"--cut-at {name!r}: it is an input of the model, so nothing lies before it")
    else:
        close = get_close_matches(name, [*source.makers, *source.positions], n=1)
        hint = f"; did you mean {close[0]!r}?" if close else ""
        raise InputError(f"--cut-at {name!r}: the main graph has no computed tensor and no node of that name{hint}")
    tensors = [_rounded(source, each) for tensor in named for each in source.computed(tensor) if each in source.makers]
    if not (tensors := [each for each in tensors if each in source.readers or each in source.outputs]):
        raise InputError(f"--cut-at {name!r}: it is not computed on the way from the model's inputs to its outputs")
    if unfit := [each for each in tensors if not source.can_cross(each)]:
        raise InputError(f"--cut-at {name!r}: {unfit[0]!r} is not an array of known type and rank")
    return tensors


def _rounded(source: Source, name: str) -> str:
    readers = source.readers.get(name, [])
    if len(readers) == 1 and name not in source.outputs and source.cutter.nodes[readers[0]].op_type == "QuantizeLinear":
        return source.results(readers[0])[0]
    return name


def demands_for(source: Source, cuts: list[str], work: Mapping[int, int], host: Mapping[int, str]) -> Demands:
    """A cut ends the NPU's share. It begins it if the host makes the tensor, or if all the work lies behind it."""

    def readers(names: Iterable[str]) -> list[int]:
        return [reader for name in names for reader in source.readers.get(name, ())]

    def begins(name: str) -> bool:
        maker = source.makers[name]
        if maker in host:
            return True
        return source.upstream([maker]).isdisjoint(work) and not source.downstream(readers([name])).isdisjoint(work)

    starts = [name for name in cuts if begins(name)]
    ends = [name for name in cuts if name not in starts]
    last_on_npu = [source.makers[name] for name in ends]
    behind = source.downstream(readers(ends)) - source.upstream(last_on_npu)
    resumed = [name for name in starts if source.makers[name] in behind]
    behind -= source.downstream(readers(resumed))
    before = [source.makers[name] for name in starts]
    reasons = dict.fromkeys(behind, "it lies after --cut-at") | dict.fromkeys(before, "it lies before --cut-at")
    return Demands(reasons | dict(host), {*last_on_npu, *readers(starts)}, cuts)


def require_made(source: Source, cuts: list[str], found: Partition) -> None:
    for name in cuts:
        maker = source.makers[name]
        if maker in found.reasons and all(reader in found.reasons for reader in source.readers.get(name, ())):
            raise InputError(
                f"--cut-at: {name!r} has the host on both sides; {source.names[maker]} is there since "
                f"{found.reasons[maker]}"
            )

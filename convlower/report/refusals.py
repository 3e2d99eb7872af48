"""Why a model cannot be made legal, in a few lines: each cause once, with its nodes and the way out."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from convlower.device.legality import Violation

_CAUSES_SHOWN = 5
_NODES_SHOWN = 3
_NOT_OF_A_NODE = ("model", "input")


def refusal_lines(violations: Sequence[Violation], target: str) -> Iterator[str]:
    yield f"the model cannot be made legal for {target}:"
    # Where a node has a reason, a limit that an input breaks beside it mostly follows from that.
    causes: defaultdict[str, list[Violation]] = defaultdict(list)
    for each in sorted(violations, key=lambda each: not each.reason):
        causes[each.reason or each.limit].append(each)
    for members in list(causes.values())[:_CAUSES_SHOWN]:
        yield from _cause(members)
    if len(causes) > _CAUSES_SHOWN:
        yield f"  and {len(causes) - _CAUSES_SHOWN} more causes; -v lists every violation"
    # A split takes nodes off the NPU. It does not make the rest any smaller.
    too_large = any(each.op == "model" and each.limit.startswith("memory.") for each in violations)
    if not too_large and any(each.op not in _NOT_OF_A_NODE for each in violations):
        yield "  --split DIR leaves these nodes to the host, and gives the rest to the NPU"


def _cause(members: Sequence[Violation]) -> Iterator[str]:
    nodes = list(dict.fromkeys((each.node, each.op) for each in members))
    named = ", ".join(f"{node} ({op})" for node, op in nodes[:_NODES_SHOWN])
    if len(nodes) > _NODES_SHOWN:
        named += f" and {len(nodes) - _NODES_SHOWN:,} more"
    yield f"  {named}: {members[0].reason}" if members[0].reason else f"  {named}:"
    for (limit, allowed), _ in Counter((each.limit, each.allowed) for each in members).most_common(_NODES_SHOWN):
        observed = next(each.observed for each in members if each.limit == limit)
        yield f"    {broken_limit(limit, allowed, observed)}"


def broken_limit(limit: str, allowed: str, observed: str) -> str:
    if allowed == "none" and limit in ("other_ops", f"ops.{observed}"):
        return f"the profile does not allow it ({limit})"
    return f"{limit} allows {allowed}, found {observed}"

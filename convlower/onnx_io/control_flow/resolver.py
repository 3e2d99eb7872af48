"""Reading a model, and rewriting each If, Loop, Scan and sequence whose course turns out to be known."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from onnx import GraphProto, NodeProto

from convlower.errors import Decline, ModelError
from convlower.graph.ir import Graph, Node, Shape
from convlower.graph.ops import ONNX_DOMAINS
from convlower.onnx_io.bodies import bodies_of, ifs_in, is_if, other_branch
from convlower.onnx_io.control_flow import sequences
from convlower.onnx_io.control_flow.draft import Draft, Shared, stored_in
from convlower.onnx_io.control_flow.unrolling import unroll_loop, unroll_scan
from convlower.onnx_io.functions import flattened
from convlower.onnx_io.inference import Declarations
from convlower.onnx_io.ordering import in_order
from convlower.onnx_io.reader import InputShapes, Reader, Scope, Shapes, branch_taken
from convlower.onnx_io.replacement import name_of
from convlower.onnx_io.stored import StoredModel

_UNROLLERS = {"Loop": unroll_loop, "Scan": unroll_scan}
_CONTROL_FLOW = frozenset(("If", *_UNROLLERS, *sequences.READERS))
_PLACE = "convlower.place"  # Marks each If, and so its copies, with its place in the source.


@dataclass(frozen=True)
class Outcome:
    """What became of an If, Loop or Scan."""

    node: str
    op: str
    resolved: bool
    reason: str = ""  # Why a Loop or Scan stays; or why an If's other branch cannot run, though it may be asked to.
    branch: str = ""  # The one that an If became.
    place: int = -1  # Of an If, among `ifs_in` the source.


@dataclass(frozen=True)
class Resolution:
    source: StoredModel
    model: StoredModel  # The source itself, if nothing was resolved. It must be read with the same shapes.
    shapes: Shapes
    outcomes: Sequence[Outcome] = ()
    inner_shapes: Mapping[str, Shape] = field(default_factory=dict)  # Of the results of the nodes that are gone.


def resolved(model: StoredModel, input_shapes: InputShapes | None = None) -> Resolution:
    """The same function on inputs of these shapes, with a symbolic batch pinned to 1."""
    return _resolution(model, lambda reader: reader.input_shapes(input_shapes or {}, pin_batch=True))


def resolved_at(model: StoredModel, shapes: Shapes) -> Resolution:
    """For shapes that are settled already, and may hold unknown sizes."""
    return _resolution(model, lambda _: shapes)


def _resolution(model: StoredModel, shapes_for: Callable[[Reader], Shapes]) -> Resolution:
    source = flattened(model)
    if _CONTROL_FLOW.isdisjoint(node.op_type for node in source.nodes()):
        return Resolution(model, model, {})
    edited = source.fork()
    for place, each in enumerate(ifs_in(edited.skeleton.graph)):
        each.node.metadata_props.add(key=_PLACE, value=str(place))
    resolver = _Resolver(edited)
    resolver.read_at(shapes := shapes_for(resolver))
    for each in ifs_in(edited.skeleton.graph):
        del each.node.metadata_props[-1]
    outcomes = list(dict.fromkeys(resolver.outcomes))  # A branch may have been read twice.
    if not resolver.edited:
        return Resolution(model, model, shapes, outcomes)
    return Resolution(source, edited, shapes, outcomes, resolver.inner_shapes)


class _Resolver(Reader):
    def __init__(self, model: StoredModel) -> None:
        super().__init__(model)
        self._shared = Shared(self._take, self._context, Counter(model.tensor_names()))
        self.outcomes: list[Outcome] = []
        self.inner_shapes: dict[str, Shape] = {}
        self.edited = False

    def _contents(self, proto: GraphProto, scope: Scope, declarations: Declarations) -> list[Node]:
        draft = Draft(self._shared, scope, dict(declarations()))
        for node in in_order(proto.node):
            self._take(node, draft)
        self.edited |= draft.edited
        if self.edited:  # A body may now read tensors that this draft has added for it.
            draft.write_into(proto)
            unique = (draft.value(name) for name in draft.aliases if self._shared.definitions[name] == 1)
            self.inner_shapes |= {value.name: value.shape for value in unique if value.shape is not None}
        return draft.nodes

    def _take(self, proto: NodeProto, draft: Draft) -> None:
        op = "" if proto.domain not in ONNX_DOMAINS else proto.op_type
        if is_if(proto):
            self._take_if(proto, draft)
            return
        if op in _UNROLLERS and self._unrolled(proto, draft):
            return
        if op in sequences.READERS:
            with suppress(Decline):
                draft.give(proto, [sequences.tensor_read(proto, draft)])
                return
        draft.keep(proto, self._nodes(proto, draft.scope, lambda: draft.declared))
        if op in sequences.MAKERS:  # It stays for as long as anything reads its result.
            with suppress(Decline):
                self._shared.sequences[draft.value(proto.output[0])] = sequences.tensors_made(proto, draft)

    def _take_if(self, proto: NodeProto, draft: Draft) -> None:
        taken, reason = branch_taken(proto, draft.scope), ""
        if taken is None:
            node = self._bare_node(proto, draft.scope, self._opset)
            if not (misfit := self._read_branches(node, proto, draft.scope)):
                draft.keep(proto, [self._described(node, proto, draft.scope, lambda: draft.declared, self._opset)])
                return
            taken, reason = other_branch(misfit.branch), str(misfit.error)
        place = int(proto.metadata_props[-1].value)
        self.outcomes.append(Outcome(name_of(proto), "If", True, reason, taken, place))
        body, names = bodies_of(proto)[taken], dict[str, str]()
        draft.inline(body, [*stored_in(body), *in_order(body.node)], names)
        draft.give(proto, [names.get(info.name, info.name) for info in body.output])

    def _branch(self, body: GraphProto, owner: NodeProto, scope: Scope) -> Graph | ModelError:
        before = len(self.outcomes)
        if isinstance(read := super()._branch(body, owner, scope), ModelError):
            del self.outcomes[before:]
        return read

    def _unrolled(self, proto: NodeProto, draft: Draft) -> bool:
        attempt, before = draft.attempt(), len(self.outcomes)
        try:
            results = _UNROLLERS[proto.op_type](proto, attempt)
        except Decline as decline:
            self.outcomes[before:] = [Outcome(name_of(proto), proto.op_type, False, str(decline))]
            return False
        self.outcomes.append(Outcome(name_of(proto), proto.op_type, True))
        draft.adopt(attempt)
        draft.give(proto, results)
        return True

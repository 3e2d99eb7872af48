"""How one lowering of a model differs from the default."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

from convlower.device import Conv3dForm


@dataclass(frozen=True)
class Recipe:
    name: str = field(default="the default", compare=False)
    lowered: bool = True  # If not, it is the source as it is.
    optimize: bool = True
    cautious: bool = True
    fewest_nodes: bool = False
    conv3d: Conv3dForm | None = None
    avoiding: frozenset[tuple[str, str]] = frozenset()  # Source nodes, each with the label of a plan not to have.
    keeping: frozenset[str] = frozenset()  # Source nodes that stay as they are, legal or not.

    @property
    def avoided_by_node(self) -> dict[str, set[str]]:
        labels = defaultdict(set)
        for node, label in self.avoiding:
            labels[node].add(label)
        return dict(labels)

    def __str__(self) -> str:
        changes = {"kept": sorted(self.keeping), "replanned": sorted(self.avoided_by_node.keys() - self.keeping)}
        said = [
            f"{' and '.join(nodes) if len(nodes) < 3 else f'{len(nodes):,} nodes'} {how}"
            for how, nodes in changes.items()
            if nodes
        ]
        return ", ".join([self.name, *said])


SOURCE = Recipe("the source", lowered=False)
DEFAULT = Recipe()
BOLD = Recipe("every rewrite that may pay", cautious=False)

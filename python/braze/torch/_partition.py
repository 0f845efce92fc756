"""Decides which ops Braze takes, and groups them into regions between PyTorch's own calls."""

import enum
import operator
from collections.abc import Container, Iterator
from typing import Any

import torch
from torch import fx

import braze

# These fill LOWERINGS.
import braze.torch._lower_indexing
import braze.torch._lower_pointwise
import braze.torch._lower_reductions
from braze.torch._builder import (
    LOWERINGS,
    Builder,
    Unsupported,
    check_tensor,
    example_of,
    first_tensor,
    overloads,
)
from braze.torch._lower_views import VIEWS
from braze.torch._symbols import SYMBOLIC

MATRIX_PRODUCTS = frozenset(overloads("mm addmm bmm baddbmm mv addmv dot"))
_SHAPE_QUERIES = frozenset(overloads("sym_size.int sym_stride.int sym_numel sym_storage_offset"))
_HOST_CHECKS = frozenset(overloads("_assert_scalar sym_constrain_range_for_size"))


class Kind(enum.Enum):
    FUSED = enum.auto()
    VIEW = enum.auto()  # Repeated in each region that holds its base, and else a new header.
    SIZE = enum.auto()  # A question about a tensor that may never exist.
    CALL = enum.auto()  # Left as it is.


def returns_alias(node: fx.Node) -> bool:
    """Whether the result of a call may share memory with an argument."""
    schema = getattr(node.target, "_schema", None)
    return not schema or node.target in VIEWS or any(each.alias_info for each in schema.returns)


def mutates(node: fx.Node) -> bool:
    schema = getattr(node.target, "_schema", None)
    return bool(schema and schema.is_mutable)


class Partition:
    def __init__(self, graph: fx.Graph, symbols: Container[Any]) -> None:
        self.kinds: dict[fx.Node, Kind] = {}
        self.reasons: dict[fx.Node, str] = {}  # Why each op that computes is not fused.
        self.bases: dict[fx.Node, fx.Node] = {}  # The node itself, unless it is a view.
        self._symbols = symbols
        for node in graph.nodes:
            self.kinds[node] = kind = self._classify(node)
            self.bases[node] = self.bases[node.args[0]] if kind == Kind.VIEW else node

    def readers(self, node: fx.Node) -> Iterator[fx.Node]:
        """The nodes that use a tensor's memory, directly or through views."""
        for user in node.users:
            if self.kinds[user] == Kind.VIEW:
                yield from self.readers(user)
            elif self.kinds[user] != Kind.SIZE:
                yield user

    def steps(self) -> Iterator[fx.Node | list[fx.Node]]:
        """Calls, in their own order, and regions, each as late as it can be."""
        position = {node: i for i, node in enumerate(self.kinds)}
        group_of: dict[fx.Node, list[fx.Node]] = {}  # Connected ops that are still waiting.
        done: set[fx.Node] = set()

        def waiting(node: fx.Node) -> list[list[fx.Node]]:
            bases = (self.bases[source] for source in node.all_input_nodes)
            return list({id(group_of[b]): group_of[b] for b in bases if b in group_of}.values())

        def can_grow(group: list[fx.Node]) -> bool:
            readers = (reader for member in group for reader in self.readers(member))
            return any(self.kinds[each] == Kind.FUSED and each not in done for each in readers)

        for node, kind in self.kinds.items():
            if kind == Kind.FUSED and node not in done:
                # The results of an op that has several go with it.
                added = [node, *(user for user in node.users if user.target is operator.getitem)]
                group, *others = sorted([*waiting(node), added], key=len, reverse=True)
                group += [member for other in others for member in other]
                for other in [*others, added]:
                    group_of.update(dict.fromkeys(other, group))
                done.update(added)
            elif kind == Kind.CALL:
                everything = node.op == "output" or mutates(node)
                if (needed := waiting(node)) or everything:
                    groups = {id(group): group for group in group_of.values()}.values()
                    regions: dict[torch.device, list[fx.Node]] = {}
                    for group in groups:
                        if everything or any(group is g for g in needed) or not can_grow(group):
                            regions.setdefault(first_tensor(group[0]).device, []).extend(group)
                    for region in regions.values():
                        for member in region:
                            del group_of[member]
                        yield sorted(region, key=position.__getitem__)
                yield node

    def _classify(self, node: fx.Node) -> Kind:
        if node.op != "call_function":
            return Kind.CALL
        if node.target is operator.getitem:
            return self.kinds[node.args[0]]
        if node.target in _SHAPE_QUERIES:
            return Kind.CALL if self.kinds[node.args[0]] == Kind.CALL else Kind.SIZE
        try:
            self._try_lowering(node)
        except Unsupported as limit:
            if self._computes(node):
                self.reasons[node] = str(limit)
            return Kind.CALL
        return Kind.VIEW if node.target in VIEWS else Kind.FUSED

    def _try_lowering(self, node: fx.Node) -> None:
        if node.target not in LOWERINGS:
            raise Unsupported(_missing_reason(node))
        check_tensor(first_tensor(node))
        device = first_tensor(node).device
        if node.target not in VIEWS and not braze.is_available(str(device)):
            raise Unsupported(f"this build of Braze, or this machine, cannot compile for {device}")
        Builder(device, lambda other: other is node, self._symbols).value(node)

    @staticmethod
    def _computes(node: fx.Node) -> bool:
        """False for matrix products, views and arithmetic on the host."""
        if node.target in MATRIX_PRODUCTS or node.target in _HOST_CHECKS:
            return False
        if not hasattr(node.target, "_schema"):
            return not isinstance(example_of(node), (*SYMBOLIC, int, float))
        return mutates(node) or not returns_alias(node)


def _missing_reason(node: fx.Node) -> str:
    if torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()):
        return "it may draw from PyTorch's random generator"
    if mutates(node):
        return "it writes to an input that is still needed, or in another layout"
    return "Braze has no such op"

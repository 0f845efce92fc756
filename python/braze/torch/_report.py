"""What the backend did with a model's ops."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass
class Region:
    """Ops that one Braze graph runs. Equal regions, as in a model's layers, share an entry."""

    ops: list[str]
    graph: str  # In the text format.
    kernels: list[str] = field(default_factory=list)  # The labels of its first call's launches.
    uses: int = 0


@dataclass(frozen=True)
class Fallback:
    op: str
    reason: str


@dataclass
class Report:
    """Counts ATen ops after decomposition, over every graph that was compiled."""

    regions: list[Region] = field(default_factory=list)
    fallbacks: Counter[Fallback] = field(default_factory=Counter)
    matrix_products: int = 0
    views: int = 0

    @property
    def fused_ops(self) -> int:
        return sum(len(region.ops) * region.uses for region in self.regions)

    @property
    def coverage(self) -> float:
        """The share of ops, other than matrix products and views, that run in Braze's kernels."""
        total = self.fused_ops + self.fallbacks.total()
        return self.fused_ops / total if total else 1.0

    def __str__(self) -> str:
        lines = [
            f"{self.fused_ops} ops fused ({self.coverage:.1%}), {self.fallbacks.total()} fell back,"
            f" {self.matrix_products} matrix products, {self.views} views"
        ]
        for number, region in enumerate(self.regions):
            lines.append(f"region {number} (x{region.uses}): {', '.join(region.ops)}")
            lines += [f"  kernel {label}" for label in region.kernels]
        for fallback, count in self.fallbacks.most_common():
            lines.append(f"fallback {fallback.op} (x{count}): {fallback.reason}")
        return "\n".join(lines)

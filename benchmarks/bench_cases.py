"""What `./dev bench` times: a workload at one size, written for each framework."""

import csv
import random
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax_workloads
import torch_workloads
from manifest import SIZES, SUITE
from torch_workloads import Workload

RECORDED = Path(__file__).parent.parent / "tests" / "data" / "transpose.csv"
RECORDED_BATCH = 32
# For each kind of row there: the shape of x, and the two axes that swap.
RECORDED_KINDS = {
    "Inner_2D_01": ("AB", 0, 1),
    "Inner_3D_02": ("ACB", 0, 2),
    "Inner_3D_12": ("CAB", 1, 2),
    "Outer_3D_01": ("ABC", 0, 1),
}


@dataclass(frozen=True)
class Case:
    name: str
    size: str
    extents: dict[str, int]
    braze: str
    torch: Workload
    jax: Callable[..., Any]


def suite_case(name: str, size: str) -> Case:
    return Case(
        name,
        size,
        SIZES[size][name],
        (SUITE / f"{name}.braze").read_text(),
        torch_workloads.WORKLOADS[name],
        jax_workloads.FUNCTIONS[name],
    )


def recorded_case(row: dict[str, str], size: str) -> Case:
    x, p, q = RECORDED_KINDS[row["kind"]]
    y = x.translate(str.maketrans(x[p] + x[q], x[q] + x[p]))
    dtype = row["dtype"]
    torch_dtype = dtype.replace("f", "float")
    extents = {"A": int(row["a"]), "B": int(row["b"]), "C": RECORDED_BATCH}
    return Case(
        row["kind"],
        size,
        {letter: extents[letter] for letter in x},
        f"input x: {dtype}[{', '.join(x)}]\n"
        f"input y: {dtype}[{', '.join(y)}]\n"
        f"z = relu(add(transpose(cast(x, f32), {p}, {q}), cast(y, f32)))\n"
        "output z\n",
        Workload(torch_workloads.recorded_transpose(p, q), f"{torch_dtype}:{x} {torch_dtype}:{y}"),
        jax_workloads.recorded_transpose(p, q),
    )


def recorded_sample(size: str, count: int, seed: int) -> list[Case]:
    with RECORDED.open() as file:
        rows = list(csv.DictReader(file))
    chosen = random.Random(seed).sample(range(len(rows)), min(count, len(rows)))
    return [recorded_case(rows[index], size) for index in sorted(chosen)]

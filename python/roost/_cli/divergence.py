"""Finds the first node whose result differs between two engines."""

import bisect
import contextlib
import graphlib
import heapq
import os
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from roost import _core, _packages
from roost._cli.difference import Difference, Judge
from roost._cli.engines import Engine


@dataclass(frozen=True)
class Result:
    """One output of a node in the main graph."""

    name: str
    node: str
    op: str
    reads: frozenset[str]


@dataclass(frozen=True)
class Divergence:
    node: str
    op: str
    output: str
    difference: Difference
    only_fused: bool
    """It agrees when all results are outputs, so a rewrite or a fusion is the cause."""


@contextlib.contextmanager
def opened_up(model: Path) -> Iterator[tuple[Path, list[Result]]]:
    """A copy of the model that also outputs every result on which its outputs depend."""
    proto = _packages.require("onnx").load(model, format="protobuf", load_external_data=False)
    outputs = {output.name for output in proto.graph.output}
    results = _needed_for(outputs, _results_of(proto.graph))
    for result in results:
        if result.name not in outputs:
            proto.graph.output.add(name=result.name)

    with tempfile.TemporaryDirectory(prefix="roost-compare-") as folder:
        locations: list[str] = []
        _core.visit_external_files(os.fsencode(model), locations.append)
        for location in locations:  # Copied, since neither engine follows a link out of the folder.
            Path(folder, location).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(model.parent / location, Path(folder, location))
        descriptor, path = tempfile.mkstemp(".onnx", dir=folder)
        with open(descriptor, "wb") as file:
            file.write(proto.SerializeToString())
        yield Path(path), results


def first(
    results: list[Result], tested: Engine, reference: Engine, feed: dict[str, Any], judge: Judge
) -> Divergence | None:
    """Both engines hold the model that `opened_up` made."""
    names = [result.name for result in results]
    if not names:
        return None
    expected = reference(feed, names)
    found = tested(feed, names)
    for result in results:
        difference = judge.values(found[result.name], expected[result.name])
        if not difference.agrees:
            return Divergence(result.node, result.op, result.name, difference, only_fused=False)

    # Asked for alone, a result is computed with all the fusions that come before it.
    def alone(result: Result) -> Difference:
        return judge.values(tested(feed, [result.name])[result.name], expected[result.name])

    read = {name for result in results for name in result.reads}
    ends = (result for result in results if result.name not in read)
    end = next((result for result in ends if not alone(result).agrees), None)
    if end is None:
        return None
    path = _needed_for({end.name}, results)
    result = path[bisect.bisect(path, False, hi=len(path) - 1, key=lambda r: not alone(r).agrees)]
    return Divergence(result.node, result.op, result.name, alone(result), only_fused=True)


def _results_of(graph: Any) -> list[Result]:
    return [
        Result(name, node.name or node.output[0], node.op_type, frozenset(_reads(node)))
        for node in graph.node
        if node.op_type != "Constant"
        for name in node.output
        if name
    ]


def _reads(node: Any) -> Iterator[str]:
    yield from node.input
    for attribute in node.attribute:
        for graph in (attribute.g, *attribute.graphs):
            yield from (output.name for output in graph.output)
            for inner in graph.node:
                yield from _reads(inner)


def _needed_for(names: set[str], results: list[Result]) -> list[Result]:
    """In the file's order, except that each comes after all that it reads."""
    position = {result.name: index for index, result in enumerate(results)}
    needed = {position[name] for name in names & position.keys()}
    sorter: graphlib.TopologicalSorter[int] = graphlib.TopologicalSorter()
    pending = list(needed)
    while pending:
        index = pending.pop()
        sources = {position[name] for name in results[index].reads & position.keys()}
        sorter.add(index, *sources)
        pending += sources - needed
        needed |= sources

    sorter.prepare()
    ready: list[int] = []
    order = []
    while sorter.is_active():
        for index in sorter.get_ready():
            heapq.heappush(ready, index)
        order.append(heapq.heappop(ready))
        sorter.done(order[-1])
    return [results[index] for index in order]

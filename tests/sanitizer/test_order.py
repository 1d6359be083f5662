"""The clocks and the sets of bytes, against models that try everything."""

import ast
import random
import sys

import pytest
from support import ROOT

from membrane.sanitizer import order
from membrane.sanitizer.extents import Extent, overlap, without

ACTIONS = "command", "gate", "open", "wait", "finish", "refusal"


class Model:
    """A graph with a node for each command and gate, and for each thing that the host does."""

    def __init__(self):
        self.before, self.closed = {}, set()
        self.host = self.add([])

    def add(self, earlier):
        self.before[len(self.before)] = set(earlier)
        return len(self.before) - 1

    def ancestors(self, node):
        found, todo = set(), [node]
        while todo:
            new = self.before[todo.pop()] - found
            found |= new
            todo += new
        return found

    def can_end(self, node):
        return not self.closed & {node, *self.ancestors(node)}


@pytest.mark.sampled(7)
@pytest.mark.parametrize("seed", range(150))
@pytest.mark.parametrize("most_lanes", [order.MOST_LANES, 1, 2, 4])
def test_the_order_is_that_of_the_graph(monkeypatch, seed, most_lanes):
    """Past its bound the order may have more than the graph, which loses races, and never less."""
    monkeypatch.setattr(order, "MOST_LANES", most_lanes)
    forgotten = order.forgotten[0]
    rng, model = random.Random(seed), Model()
    queues = [(order.QueueOrder(rng.random() < 0.5), [], []) for _ in range(rng.randint(1, 4))]
    steps, commands, judged, early = {}, [], [], []

    def judge():
        for node in [n for n in commands if n not in judged and steps[n].lane is not None]:
            ancestors = model.ancestors(node)
            for other in judged:
                if other in ancestors or order.forgotten[0] == forgotten:
                    assert steps[other].is_before(steps[node]) == (other in ancestors), (
                        other,
                        node,
                    )
                early.append(other in ancestors)
            judged.append(node)
        assert set(judged) == set(filter(model.can_end, commands))

    for _ in range(60):
        queue, own, barriers = rng.choice(queues)
        action = rng.choices(ACTIONS, [12, 1, 1, 1, 0.5, 1])[0]
        if action == "command":
            waits = rng.sample(sorted(steps), min(len(steps), rng.choice([0, 0, 1, 2])))
            joins, bars = not waits and rng.random() < 0.2, rng.random() < 0.1
            node = model.add([model.host, *waits, *(own if joins or queue.in_order else barriers)])
            steps[node] = order.submit(queue, [steps[each] for each in waits], joins, bars)
            own.append(node), commands.append(node), barriers.extend([node] * bars)
        elif action == "refusal" and queue.in_order:
            waits = rng.sample(sorted(steps), min(len(steps), 2))
            order.withdraw(queue, order.submit(queue, [steps[each] for each in waits]))
        elif action == "gate":
            model.closed.add(node := model.add([]))
            steps[node] = order.gate()
        elif action == "open" and model.closed:
            model.closed.remove(node := rng.choice(sorted(model.closed)))
            model.before[node].add(model.host)
            order.open_gate(steps[node])
            # Among those that one gate lets go, only the order of their places is known.
            commands.sort(key=lambda each: len(model.ancestors(each)))
        elif action == "wait" and judged:
            model.host = model.add([model.host, node := rng.choice(judged)])
            order.wait(steps[node])
        elif action == "finish" and all(map(model.can_end, own)):
            model.host = model.add([model.host, *own])
            order.finish(queue)
        judge()
    assert early or not judged


@pytest.mark.parametrize("shape", ["independent", "a chain", "many queues", "gated"])
def test_what_is_remembered_has_a_bound(shape):
    queue, gate, steps = order.QueueOrder(in_order=False), order.gate(), []
    for _ in range(20 * order.MOST_LANES):
        if shape == "many queues":
            queue = order.QueueOrder(in_order=True)
        waits = {"independent": [], "gated": [gate]}.get(shape, steps[-1:])
        steps.append(order.submit(queue, waits))
    order.open_gate(gate)
    assert max(len(queue.tips), len(queue.lanes), len(steps[-1].clock)) <= order.MOST_LANES + 1
    assert not steps[-1].after and steps[-2].is_before(steps[-1]) == (steps[-2:-1] == waits)


def random_extent(rng):
    edges = sorted(rng.sample(range(64), 2 * rng.randint(1, 3)))
    spans = [range(*edges[at : at + 2]) for at in range(0, len(edges), 2)]
    if len(spans) > 1 or rng.random() < 0.3:
        return Extent(spans), {byte for span in spans for byte in span}
    marked = set(rng.sample(spans[0], rng.randint(1, len(spans[0]))))
    mask = sum(1 << byte - spans[0].start for byte in marked).to_bytes(8, "little")
    return Extent(spans, mask), marked


def test_overlaps_are_those_of_the_sets():
    rng = random.Random(0)
    for _ in range(3000):
        (a, of_a), (b, of_b) = random_extent(rng), random_extent(rng)
        both = of_a & of_b
        assert overlap(a, b) == (range(min(both), max(both) + 1) if both else None)
        if a.mask:
            a.blur()
            assert both or not overlap(a, b)
        if not b.mask:
            left = {byte for span in without(a.spans, b.spans) for byte in span}
            assert left == {byte for span in a.spans for byte in span} - of_b


@pytest.mark.parametrize("name", ["order", "extents"])
def test_they_know_nothing_of_opencl(name):
    nodes = ast.walk(ast.parse((ROOT / f"membrane/sanitizer/{name}.py").read_text()))
    imports = [node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)]
    assert imports and {node.module.split(".")[0] for node in imports} <= sys.stdlib_module_names

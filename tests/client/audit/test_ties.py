"""Tied edges are kept whole, and take room in proportion to their channels."""

import json
from collections import Counter

import networkx
import numpy as np
import pytest
from scipy import sparse

import weaklink
from support import flat_images, two_layers
from weaklink.audit.confusion.ties import added, largest_cells


def cells(ties):
    listed = [(a, b, tie.weight) for tie in ties for a in tie.sources for b in tie.targets]
    assert len({cell[:2] for cell in listed}) == len(listed)
    return Counter({(a, b): weight for a, b, weight in listed})


@pytest.mark.parametrize("seed", range(20))
def test_ties_are_the_largest_cells_of_the_plain_product(seed):
    generator = np.random.default_rng(seed)
    graphs = []
    for _ in range(2):
        upper, lower = generator.integers(1 + seed % 2 + 1, size=(2, 30 + 5 * seed, 1 + seed % 4))
        product = upper @ lower.T
        graphs.append(largest_cells(sparse.csr_array(upper), sparse.csr_array(lower)))
        top = {
            tuple(ends): product.max() for ends in np.argwhere(product == product.max()).tolist()
        }
        assert cells(graphs[-1]) == top
        assert largest_cells(upper, lower) == graphs[-1]
    assert cells(added(*graphs)) == cells(graphs[0]) + cells(graphs[1])


@pytest.mark.usefixtures("quick_analyses")
def test_a_tie_of_two_wide_layers_is_one_block(client, tmp_path, open_page):
    # Red wins by less than any one of its 600 channels gives, in either layer.
    wide = 600
    first = [[1, 0, 0]] * wide + [[0, 1, 0]]
    second = [[1 / wide] * wide + [0]] * wide + [[0] * wide + [1]]
    head = [[1 / wide] * wide + [0], [0] * wide + [1]]
    model = two_layers(tmp_path / "m.onnx", first, second, head)
    folder = tmp_path / "out"
    client.audit(model, (flat_images((1, 0.999, 0)), [0]), folder, holdout=0, trust_labels=True)

    audit = weaklink.load(folder)
    graph = audit.graphs.violation
    assert len(audit.flips) == len(graph.channels) == 2 * wide
    assert graph.single_edges == []
    (block,) = graph.blocks
    assert block.sources == graph.channels[:wide]
    assert block.targets == graph.channels[wide:]
    assert len(graph.edges) == wide * wide
    assert json.loads((folder / "audit.json").read_text())["format"] == 2
    assert sum(path.stat().st_size for path in folder.rglob("*")) < 1500 * len(audit.flips)
    exported = networkx.read_graphml(folder / "exports/violation.graphml")
    assert exported.in_degree("tie 1") == wide
    assert exported.out_degree("tie 1") == wide
    page = open_page(folder / "report.html")
    assert page.locator("#violation-graph .tie").count() == 1
    assert page.locator("#violation-graph .tie path").count() == 48

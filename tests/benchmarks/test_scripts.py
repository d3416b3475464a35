"""The benchmarks reach into the client, and few of them run in the tests. They must keep up with it."""

import ast
import pkgutil
import sys

import pytest

import graph_steadiness
import paper
from support import ROOT


def imported_from_weaklink(script):
    for node in ast.walk(ast.parse(script.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("weaklink"):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_all_that_the_scripts_import_from_weaklink_exists():
    scripts = ROOT.glob("benchmarks/*.py")
    names = {name for script in scripts for name in imported_from_weaklink(script)}
    assert len(names) > 20
    for name in sorted(names):
        pkgutil.resolve_name(name)  # It raises an error if the name is gone.


@pytest.mark.slow
def test_the_steadiness_of_graphs_is_measured_from_a_record(short_audit, monkeypatch):
    monkeypatch.setattr(graph_steadiness, "TRIALS", 2)
    row = dict(
        zip(graph_steadiness.HEADERS, graph_steadiness.steadiness(short_audit, 100), strict=True)
    )
    assert row["Images"] == "100"
    assert int(row["Common pairs"]) > 0


@pytest.mark.slow
def test_the_papers_table_measures_the_weakest_set_as_the_audit_did(
    short_audit, monkeypatch, capsys
):
    monkeypatch.setattr(sys, "argv", ["paper.py", str(short_audit.folder), "--passes", "100"])
    paper.main()
    table = capsys.readouterr().out
    weakest = short_audit.weakest
    assert (
        f"| Weakest set | {len(weakest.channels)} | {paper.share(weakest.accuracy[-1])} |" in table
    )
    assert "Neuron Shapley" in table

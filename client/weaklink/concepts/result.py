"""A network's concepts, as Python sees them."""

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from weaklink.concepts import sentences
from weaklink.concepts.names import Names, named, read_names
from weaklink.concepts.record import ConceptRecord, ConceptsFolder
from weaklink.concepts.view import write_concepts_report
from weaklink.errors import InputError
from weaklink.outline import as_html
from weaklink.records.run_folder import REPORT

if TYPE_CHECKING:
    import networkx


class Concepts:
    """The concepts of a network, their graph, and the trails from them to its classes."""

    def __init__(self, record: ConceptRecord, folder: Path | None = None) -> None:
        self.record = record
        self.folder = folder
        # It has everything that concepts.json holds.
        self.summary = record.summary
        self.concepts = self.summary.concepts
        self.edges = self.summary.edges
        self.trails = self.summary.trails
        self.class_trails = self.summary.class_trails
        # Each class's trail that beats its controls, of either kind.
        self.proven_trails = self.summary.proven_trails
        self.detectors = self.summary.detectors

    def to_networkx(self) -> "networkx.DiGraph":
        """Build a graph whose nodes are concept ids and class indices, and whose edges have a `weight`."""
        import networkx

        graph = networkx.DiGraph()
        graph.add_nodes_from(
            (x.id, {"layer": x.layer, "channels": x.channels}) for x in self.concepts
        )
        graph.add_weighted_edges_from((x.source, x.target, x.weight) for x in self.edges)
        ends = self.summary.strong_class_edges
        graph.add_weighted_edges_from((x.source, x.class_index, x.weight) for x in ends)
        return graph

    def named(self, names: Names) -> "Concepts":
        """Copy the concepts with these names, from a file or by id. If they were saved, so are the names."""
        concepts = named(self.concepts, read_names(names))
        summary = self.summary.model_copy(update={"concepts": concepts})
        record = replace(self.record, summary=summary)
        if self.folder:
            with ConceptsFolder(self.folder).saving() as commit:
                record.write(commit)
        return Concepts(record, self.folder)

    def report(self, folder: str | os.PathLike[str] | None = None) -> Path:
        """Write the page in this folder, or else in the concepts' own, and return its path."""
        if (target := folder or self.folder) is None:
            raise InputError("These concepts were not saved. Give `report` a folder.")
        with ConceptsFolder(target).saving() as commit:
            write_concepts_report(self.record, commit)
        return Path(target, REPORT)

    def _repr_html_(self) -> str:
        return as_html(sentences.outline(self.summary))

    def __repr__(self) -> str:
        return f"<Concepts: {len(self.concepts)} concepts, {len(self.edges)} edges, {len(self.trails)} trails>"


def load_concepts(folder: str | os.PathLike[str]) -> Concepts:
    """Open a saved concepts folder."""
    return Concepts(ConceptsFolder(folder).read(), Path(folder))

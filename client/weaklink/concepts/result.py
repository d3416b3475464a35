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
    def __init__(self, record: ConceptRecord, folder: Path | None = None) -> None:
        self.record = record
        self.folder = folder
        # Everything in concepts.json.
        self.summary = summary = record.summary
        self.concepts = summary.concepts
        self.edges = summary.edges
        self.trails = summary.trails
        self.class_trails = summary.class_trails
        # By class: the one of either kind that beats its controls.
        self.proven_trails = summary.proven_trails
        self.detectors = summary.detectors

    def to_networkx(self) -> "networkx.DiGraph":
        """Nodes are concept ids and class indices, and edges have a `weight`."""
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
        """With these names, from a file or by id. If the concepts were saved, so are the names."""
        summary = self.summary.model_copy(
            update={"concepts": named(self.concepts, read_names(names))}
        )
        record = replace(self.record, summary=summary)
        if self.folder:
            with ConceptsFolder(self.folder).saving() as commit:
                record.write(commit)
        return Concepts(record, self.folder)

    def report(self, folder: str | os.PathLike[str] | None = None) -> Path:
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

"""A network's concepts, as Python sees them."""

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from weaklink.errors import InputError
from weaklink.record.commit import committing
from weaklink.record.concepts import ConceptRecord
from weaklink.record.folder import REPORT
from weaklink.record.run import locked
from weaklink.report.concept_views import write_concept_views
from weaklink.study.names import Names, named, read_names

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
        self.detectors = summary.detectors

    def to_networkx(self) -> "networkx.DiGraph":
        """Nodes are concept ids and class indices, and edges have a `weight`."""
        import networkx

        graph = networkx.DiGraph()
        threshold = self.summary.settings.threshold
        graph.add_nodes_from(
            (x.id, {"layer": x.layer, "channels": x.channels}) for x in self.concepts
        )
        graph.add_weighted_edges_from((x.source, x.target, x.weight) for x in self.edges)
        ends = (x for x in self.summary.class_edges if x.weight > threshold)
        graph.add_weighted_edges_from((x.source, x.class_index, x.weight) for x in ends)
        return graph

    def named(self, names: Names) -> "Concepts":
        """With these names, from a file or by id. If the concepts were saved, so are the names."""
        summary = self.summary.model_copy(
            update={"concepts": named(self.concepts, read_names(names))}
        )
        record = replace(self.record, summary=summary)
        if self.folder:
            with locked(self.folder), committing(self.folder) as commit:
                record.write(commit)
        return Concepts(record, self.folder)

    def report(self, folder: str | os.PathLike[str] | None = None) -> Path:
        if (target := folder or self.folder) is None:
            raise InputError("These concepts were not saved. Give `report` a folder.")
        with locked(Path(target)), committing(Path(target)) as commit:
            write_concept_views(self.record, commit)
        return Path(target, REPORT)

    def __repr__(self) -> str:
        return f"<Concepts: {len(self.concepts)} concepts, {len(self.edges)} edges, {len(self.trails)} trails>"

"""The addresses of the dictionary's views within the page. `explorer/router.js` reads them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from weaklink.audit.schema import AuditSummary
from weaklink.layers import Channel
from weaklink.wording import printable

HELD_OUT = ("held_out", "unscored")


@dataclass(frozen=True)
class Link:
    text: str
    address: str


@dataclass(frozen=True)
class Links:
    """Makes the links to the views of one audit's channels, classes, class pairs and images."""

    summary: AuditSummary

    def channel(self, channel: Channel) -> Link:
        name = self.summary.channel_name(channel)
        return Link(name, f"#channel/{_encoded(name)}")

    def of_class(self, index: int) -> Link:
        return Link(self.summary.names[index], f"#class/{index}")

    def pair(self, label: int, other: int) -> Link:
        names = self.summary.names
        return Link(f"{names[label]} → {names[other]}", f"#pair/{label}/{other}")

    def image(self, row: Mapping[str, Any]) -> Link:
        # With separate held-out data, two images can have one name.
        side = "/held-out" if row["split"] in HELD_OUT else ""
        return Link(row["image"], f"#image/{_encoded(row['image'])}{side}")


def _encoded(name: str) -> str:
    return quote(printable(name), safe="")

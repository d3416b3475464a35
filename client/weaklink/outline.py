"""A result as headings, sentences and tables. The terminal prints it, and a notebook shows it as HTML."""

import html
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Self, TypeVar

from pydantic import PrivateAttr

from weaklink.schema import Schema
from weaklink.wording import counted, printable

# Of a long list, a notebook shows this many.
SHOWN_ROWS = 30
Item = TypeVar("Item")


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Command:
    """To be copied into a shell. It stands on a line of its own, which is never wrapped."""

    text: str


@dataclass(frozen=True)
class Table:
    # One that starts with `>` is of a column that aligns to the right.
    headers: Sequence[str]
    rows: Sequence[Sequence[object]]


# Empty text is a gap.
Block = Heading | Command | Table | str


def as_html(blocks: Iterable[Block]) -> str:
    """The two classes keep a notebook from reading a name's dollar signs as mathematics."""
    body = "".join(_element(block) for block in blocks if block)
    return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


def _element(block: Block) -> str:
    if isinstance(block, Heading):
        return f"<p><b>{_text(block.text)}</b></p>"
    if isinstance(block, Command):
        return f"<p><code>{_text(block.text)}</code></p>"
    if isinstance(block, str):
        return f"<p>{_text(block)}</p>"
    sides = ["right" if header.startswith(">") else "left" for header in block.headers]

    def row(tag: str, cells: Iterable[object]) -> str:
        pairs = zip(sides, cells, strict=True)
        return "<tr>" + "".join(
            f'<{tag} style="text-align: {side}">{_text(x)}</{tag}>' for side, x in pairs
        )

    head = row("th", (header.lstrip(">") for header in block.headers))
    return f"<table><thead>{head}</thead><tbody>{''.join(row('td', x) for x in block.rows)}</tbody></table>"


def _text(value: object) -> str:
    return html.escape(printable(str(value)))


def first_rows(
    headers: Sequence[str], items: Sequence[Item], row: Callable[[Item], Sequence[object]]
) -> list[Block]:
    table = Table(headers, [row(item) for item in items[:SHOWN_ROWS]])
    left_out = len(items) - SHOWN_ROWS
    return [table, f"And {counted(left_out, 'more row')}."] if left_out > 0 else [table]


class Listing(list[Item]):
    """A plain list, which a notebook shows as a table."""

    def __init__(self, items: Iterable[Item] = (), blocks: Sequence[Block] = ()) -> None:
        super().__init__(items)
        self._blocks = blocks
        self._as_made = list(self)

    def _repr_html_(self) -> str | None:
        return as_html(self._blocks) if self._blocks and self == self._as_made else None


@dataclass(frozen=True)
class _Attached:
    blocks: Sequence[Block] = field(default=(), compare=False)


class Outlined(Schema):
    """A part of a record that holds only numbers. It can be given an outline that has their names."""

    _attached: _Attached = PrivateAttr(default=_Attached())

    @property
    def outline(self) -> Sequence[Block]:
        return self._attached.blocks

    def with_outline(self, blocks: Iterable[Block]) -> Self:
        copy = self.model_copy()
        copy._attached = _Attached(list(blocks))
        return copy

    def _repr_html_(self) -> str | None:
        return as_html(self.outline) if self.outline else None

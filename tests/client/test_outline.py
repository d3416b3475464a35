"""Results in a notebook, and names in any output."""

import copy
import pickle

import pytest

from quick import brief_analyses
from support import DEMO_CLASSES, DEMO_MODEL
from weaklink.wording import printable

# Persian for "books", which is spelled with a zero-width non-joiner.
BOOKS = "کتاب\u200cها"  # noqa: RUF001


@pytest.fixture(scope="module")
def audit(client, ready):
    names = [*DEMO_CLASSES[:4], BOOKS, "sandal", "<b>shirt</b>", *DEMO_CLASSES[7:]]
    with brief_analyses():
        return client.audit(DEMO_MODEL, (ready[0][:80], ready[1][:80]), classes=names)


def test_results_show_names_and_counts_as_text(client, audit):
    worst = audit.summary.channel_name(audit.weakest.channels[0])
    first = audit.summary.channel_name(audit.graphs.total.channels[0])
    pairs = audit.dictionary.pairs(before=6)
    for result, expected in (
        (audit, worst),
        (audit.weakest, worst),
        (audit.graphs, "Violation graph"),
        (audit.graphs.total, first),
        (audit.dictionary, BOOKS),
        (audit.dictionary.channels(), worst),
        (pairs, f'&lt;b&gt;shirt&lt;/b&gt;</td><td style="text-align: left">{pairs[0].names[1]}'),
        (audit.dictionary.images(), audit.dictionary.images()[0]),
        (audit.check(min_accuracy=0.5), "All passed"),
        (client.upload(DEMO_MODEL), "relu3"),
    ):
        shown = result._repr_html_()
        assert expected in shown
        assert "<b>shirt" not in shown


def test_they_are_still_plain_values(audit):
    assert audit.weakest == audit.summary.weakest
    assert audit.graphs == audit.summary.graphs
    channels = audit.dictionary.channels()
    assert pickle.loads(pickle.dumps(channels)) == copy.copy(channels) == list(channels)
    channels.reverse()
    assert channels._repr_html_() is None


def test_spelling_stays_and_control_characters_do_not(audit, tmp_path):
    assert printable(f"{BOOKS} 👩\u200d🔬 9\u202fam") == f"{BOOKS} 👩\u200d🔬 9\u202fam"
    assert printable("\x1b[2J\u202egpj") == r"\x1b[2J\u202egpj"
    assert BOOKS in audit.report(tmp_path).read_text()

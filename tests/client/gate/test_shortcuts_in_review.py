"""The review says that a shortcut is gone, or new, only if the other audit searched for it."""

from dataclasses import replace
from functools import partial

import pytest

from marks import STICKER_MODEL, stickers
from support import DEMO_MODEL
from weaklink.audit.confusion import stability, weakest
from weaklink.audit.shortcuts.schema import LookCoverage, LookShortcut
from weaklink.gate import outputs
from weaklink.gate.audit_pair import AuditPair
from weaklink.gate.evidence import Evidence
from weaklink.gate.rules import Rules
from weaklink.gate.sections import build_review
from weaklink.gate.verdict import check

SHIRT = 6


@pytest.fixture(scope="module")
def records(client, fashion, shared):
    """The first model knows shirts by their stickers, and the second does not."""
    y = fashion[1][:400]
    x = stickers.with_stickers(fashion[0][:400], 0.9 * (y == SHIRT), seed=0)
    options = {"preprocess": "unit", "sample": 2, "images": False}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(weakest, "MOST_CHANNELS", 3)
        patch.setattr(stability, "MOST_RESAMPLES", 2)
        return [
            shared.audit(
                f"{path.stem} on stickers", partial(client.audit, path, (x, y), **options)
            ).record
            for path in (STICKER_MODEL, DEMO_MODEL)
        ]


def review(new, old):
    audit = Evidence(new)
    comparison = AuditPair(Evidence(old), audit)
    return outputs.markdown(build_review(audit, comparison, check(audit, Rules(), comparison)))


def with_summary(record, **changes):
    return replace(record, summary=record.summary.model_copy(update=changes))


@pytest.mark.slow
def test_a_shortcut_that_is_gone_explains_the_fall_in_recall(records):
    marked, sound = records
    checks, sections = review(sound, marked).split("#### Shortcuts")
    assert "shortcut into shirt is gone, which explains a fall" in checks
    assert "The shortcut into shirt is gone." in sections
    assert "That explains a fall in its recall" in sections


def test_a_shortcut_is_new_or_kept(records):
    marked, sound = records
    assert "This model has a new shortcut" in review(marked, sound)
    assert "Both models have a shortcut into shirt" in review(marked, marked)
    assert "Shortcuts" not in review(sound, sound)


@pytest.mark.parametrize(
    "search",
    [None, {"searched_classes": [0, 1]}, {"searched_classes": []}],
    ids=["no search", "other classes", "classes that are not recorded"],
)
def test_nothing_is_claimed_of_a_class_that_was_not_searched(records, search):
    marked, sound = records
    coverage = search and sound.summary.shortcut_search.model_copy(update=search)
    unsearched = with_summary(sound, shortcut_search=coverage)
    text = review(unsearched, marked)
    assert "gone" not in text
    assert "may still be there" in text
    assert "new shortcut" not in review(marked, unsearched)


def test_a_shortcut_is_not_gone_if_the_images_that_showed_it_are(records):
    marked, sound = records
    (shortcut,) = marked.summary.shortcuts
    examples = [x.model_copy(update={"hash": "elsewhere"}) for x in shortcut.examples]
    shortcuts = [shortcut.model_copy(update={"examples": examples})]
    assert "gone" not in review(sound, with_summary(marked, shortcuts=shortcuts))


def with_look(record):
    """Gives the record a second shortcut into shirts, which is a look."""
    (patch,) = record.summary.shortcuts
    look = LookShortcut.model_construct(
        class_index=SHIRT, kind="dark", adjective="dark", dragged=0.8, examples=patch.examples
    )
    return with_summary(record, shortcuts=[patch, look])


def searched_for(record, kinds):
    looks = kinds and LookCoverage.model_construct(kinds=kinds, searched_classes=[SHIRT])
    search = record.summary.shortcut_search.model_copy(update={"looks": looks})
    return with_summary(record, shortcut_search=search)


@pytest.mark.parametrize("kinds", [None, ["jpeg"], ["dark"]])
def test_a_look_is_new_or_gone_only_if_the_other_audit_searched_for_its_kind(records, kinds):
    marked = searched_for(records[0], kinds)
    was_sought = kinds == ["dark"]
    added = review(with_look(marked), marked)
    assert "80% of other images turned into shirt when they were made dark" in added
    assert "Both models have a shortcut into shirt. In this one, a mark" in added
    assert ("new shortcut" in added) == was_sought
    assert ("is gone" in review(marked, with_look(marked))) == was_sought


def test_a_review_with_no_baseline_names_the_shortcuts(records):
    audit = Evidence(with_look(records[0]))
    text = outputs.markdown(build_review(audit, None, check(audit, Rules(min_accuracy=0), None)))
    assert text.count("This model has a shortcut") == 2

"""`weaklink check`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from weaklink.cli import options as shared
from weaklink.cli.output import say, table
from weaklink.errors import InputError
from weaklink.gate import outputs, verdict
from weaklink.gate.destinations import check_destination, write_output, write_section
from weaklink.gate.evidence import Evidence
from weaklink.gate.findings import Finding, Verdict
from weaklink.gate.review import Review, build_review
from weaklink.gate.rules import Rules
from weaklink.record.folder import Record

RESULTS = {"passed": "pass", "undecided": "UNDECIDED", "failed": "FAIL"}


def _fraction(text: str) -> Any:
    return Option(metavar="X", help=text)


def _pairs(texts: list[str] | None, option: str) -> list[dict[str, Any]]:
    pairs = []
    for text in texts or ():
        try:
            source, target, share = text.split(":")
            pairs.append({"from": source, "to": target, "max_share": float(share)})
        except ValueError:
            raise InputError(
                f"{option} is {text!r}. Write it as cat:dog:0.1, with names or indices."
            ) from None
    return pairs


def check(
    folder: shared.Saved,
    rules: Annotated[
        Path | None, Option(metavar="FILE", help="A TOML file of rules. Options override it.")
    ] = None,
    min_accuracy: Annotated[float | None, _fraction("A fraction of 1.")] = None,
    min_recall: Annotated[
        float | None, _fraction("The least share of any class that is right.")
    ] = None,
    max_confusion: Annotated[
        list[str] | None,
        Option(metavar="FROM:TO:X", help="The largest share of FROM that may be taken for TO."),
    ] = None,
    max_channel_drop: Annotated[
        float | None, _fraction("The most accuracy that one channel may cost.")
    ] = None,
    min_collapse_channels: Annotated[
        int | None, Option(metavar="N", help="Fewer channels must not collapse the model.")
    ] = None,
    protect: Annotated[
        list[str] | None,
        Option(
            metavar="FROM:TO:X", help="The largest share of FROM that one channel may turn to TO."
        ),
    ] = None,
    against: Annotated[
        Path | None, Option(metavar="DIR", help="An earlier audit not to regress from.")
    ] = None,
    tolerance: Annotated[float | None, _fraction("A regression too small to matter.")] = None,
    fragility_tolerance: Annotated[
        float | None, _fraction("The same, for the images that hang on one channel.")
    ] = None,
    junit: Annotated[Path | None, Option(metavar="FILE", help="Write JUnit XML.")] = None,
    markdown: Annotated[
        Path | None, Option(metavar="FILE", help="Write a review in Markdown.")
    ] = None,
    html: Annotated[
        Path | None,
        Option(metavar="FILE", help="Write the review as a page, with the changed images."),
    ] = None,
) -> None:
    """Pass or fail an audit. The exit status is 1 if a rule fails or is undecided."""

    def publish(review: Review) -> None:
        if junit:
            write_output(junit, outputs.junit(review.verdict))
        if markdown:
            write_section(markdown, outputs.markdown(review))
        if html:
            write_output(html, outputs.html(review))

    for destination in filter(None, (junit, markdown, html)):
        check_destination(destination)
    try:
        audit = Evidence(Record.read(folder))
        options = {
            "min_accuracy": min_accuracy,
            "min_recall": min_recall,
            "max_confusion": _pairs(max_confusion, "--max-confusion"),
            "max_channel_drop": max_channel_drop,
            "min_collapse_channels": min_collapse_channels,
            "protect": _pairs(protect, "--protect"),
            "against": against,
            "tolerance": tolerance,
            "fragility_tolerance": fragility_tolerance,
        }
        chosen = (Rules.read(rules) if rules else Rules()).updated(options)
        comparison = verdict.compared(audit, chosen)
        result = verdict.check(audit, chosen, comparison)
    except InputError as error:
        # Otherwise a pass that an earlier run wrote would still stand.
        cause = _without_folders(str(error), [folder, against, rules])
        publish(Review(folder.name, Verdict([Finding("the check can run", False, cause)])))
        raise
    publish(build_review(audit, comparison, result))
    _print(result)
    raise typer.Exit(0 if result.passed else 1)


def _without_folders(message: str, paths: list[Path | None]) -> str:
    """What is published is shared, so it names no folder on the way to a file."""
    for parent in sorted(
        {path.parent for path in paths if path and path.parent.name}, reverse=True
    ):
        message = message.replace(f"{parent}/", "")
    return message


def _print(result: Verdict) -> None:
    findings = result.findings
    table(["Result", "Rule", "Detail"], [[RESULTS[x.status], x.rule, x.detail] for x in findings])
    statuses = [finding.status for finding in findings]
    parts = [
        f"{statuses.count(status)} of {len(findings)} {status}"
        for status in ("failed", "undecided")
        if status in statuses
    ]
    say(f"{', and '.join(parts)}." if parts else "All passed.", "bold")

"""`weaklink check`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

import weaklink
from weaklink.cli import options as shared
from weaklink.cli.output import say, table
from weaklink.errors import InputError
from weaklink.gate import outputs
from weaklink.gate.destinations import check_destination, write_output, write_section
from weaklink.gate.rules import Rules
from weaklink.gate.verdict import Finding, Verdict


def _pair(text: str) -> dict[str, Any]:
    try:
        source, target, share = text.split(":")
        return {"from": source, "to": target, "max_share": float(share)}
    except ValueError:
        raise InputError(
            f"--protect is {text!r}. Write it as cat:dog:0.1, with names or indices."
        ) from None


def check(
    folder: shared.Saved,
    rules: Annotated[
        Path | None, Option(metavar="FILE", help="A TOML file of rules. Options override it.")
    ] = None,
    min_accuracy: Annotated[float | None, Option(metavar="X", help="A fraction of 1.")] = None,
    max_channel_drop: Annotated[
        float | None, Option(metavar="X", help="The most accuracy that one channel may cost.")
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
    tolerance: Annotated[
        float | None, Option(metavar="X", help="A regression too small to matter.")
    ] = None,
    junit: Annotated[Path | None, Option(metavar="FILE", help="Write JUnit XML.")] = None,
    markdown: Annotated[
        Path | None, Option(metavar="FILE", help="Write a Markdown summary.")
    ] = None,
) -> None:
    """Pass or fail an audit. The exit status is 1 if a rule fails."""

    def publish(verdict: Verdict) -> None:
        if junit:
            write_output(junit, outputs.junit(verdict))
        if markdown:
            write_section(markdown, outputs.markdown(verdict))

    for destination in filter(None, (junit, markdown)):
        check_destination(destination)
    try:
        verdict = weaklink.load(folder).check(
            Rules.read(rules) if rules else None,
            min_accuracy=min_accuracy,
            max_channel_drop=max_channel_drop,
            min_collapse_channels=min_collapse_channels,
            protect=[_pair(text) for text in protect or ()],
            against=against,
            tolerance=tolerance,
        )
    except InputError as error:
        # Otherwise a pass that an earlier run wrote would still stand.
        cause = str(error)
        for path in filter(None, (folder, against, rules, rules and rules.parent)):
            # The summary is shared, so it names no folder on the way.
            cause = cause.replace(f"{path.parent}/", "") if path.parent.name else cause
        publish(Verdict([Finding("the check can run", False, cause)]))
        raise
    publish(verdict)
    table(
        ["Result", "Rule", "Detail"],
        [["pass" if x.passed else "FAIL", x.rule, x.detail] for x in verdict.findings],
    )
    failed = sum(not finding.passed for finding in verdict.findings)
    say(f"{failed} of {len(verdict.findings)} failed." if failed else "All passed.", "bold")
    raise typer.Exit(1 if failed else 0)

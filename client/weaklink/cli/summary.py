"""The closing summary of an audit."""

from weaklink.api.audit import Audit
from weaklink.audit.report.leads import leads, search_coverage
from weaklink.audit.report.sentences import (
    coverage,
    fragility,
    metric_change,
    ranking,
    shipping,
    untouched,
)
from weaklink.audit.schema import AuditSummary
from weaklink.cli.output import print_reading, print_table, say
from weaklink.folder.run_folder import REPORT
from weaklink.wording import counted, listed, points, share

RANKED_ROWS = 8


def print_summary(audit: Audit) -> None:
    summary = audit.summary
    counts = audit.summary.counts
    print_reading(summary.reading)
    for lead in leads(summary):
        say(lead.headline, "bold")
        for line in (*lead.evidence, lead.next_step):
            say(line)
        say()
    channels = sum(layer.channels for layer in audit.layers)
    device = "GPU" if summary.device == "cuda" else "CPU"
    verb = "Zeroed" if summary.identity.suppression == "zero" else "Replaced with its mean"
    scored = (
        "the swept images (in-sample)"
        if summary.in_sample
        else f"{counts.scored:,} held-out images"
    )
    say(
        f"{verb} each of {channels:,} channels in {counted(len(audit.layers), 'layer')}, on "
        f"{counted(counts.swept, 'image')}, in {summary.sweep.seconds:,.1f} s on the {device}.",
        "bold",
    )
    say(_flips(summary))
    for text in filter(None, (untouched(summary), coverage(summary), shipping(summary))):
        say(text)
    if counts.unswept and summary.weakest.ranking:
        _print_ranking(summary)
    say()
    say(fragility(summary), "bold")
    for text in filter(None, (summary.words.meaning, metric_change(summary))):
        say(text)
    measure = summary.words.measure
    steps = list(zip(summary.weakest.channels, summary.weakest.accuracy, strict=True))
    order = (f"{summary.channel_name(channel)} ({left:.0%})" for channel, left in steps)
    say(f"In order, with the {measure} left after each: {listed(order, 8)}.")
    say("The first of them, and the next worst, each alone:")
    effects = [
        [summary.channel_name(x.channel), points(x.zeroed), points(x.mean)]
        for x in summary.weakest.effects[:5]
    ]
    print_table(["Channel", ">Points lost if zeroed", ">If replaced by its mean"], effects)
    say()
    say("A graph links the channels, layer to layer, that cause the same confusions.")
    say(f"{measure.capitalize()} on {scored}, with 95% intervals:")
    rows = [["Nothing", 0, share(summary.accuracy, summary.accuracy_interval), ""]]
    for name, graph in summary.telling_graphs.items():
        own = share(graph.accuracy, graph.interval)
        random = share(graph.random_accuracy, graph.random_interval)
        rows.append([f"{name.capitalize()} graph", len(graph.channels), own, random])
    print_table(["Turned off", ">Channels", f">{measure.capitalize()}", ">As many at random"], rows)
    for name, graph in audit.graphs.by_kind().items():
        if name not in summary.telling_graphs:
            continue
        if graph.reason:
            say(f"The {name} graph is empty. {graph.reason}")
        elif not graph.beats_random:
            say(f"The {name} graph does no clearly greater harm than random channels do.")
    if pairs := audit.dictionary.pairs(kind="violation")[:3]:
        say()
        what = "right answers" if summary.labelled else "decisions"
        say(
            f"The {what} that one channel most often {'turns wrong' if summary.labelled else 'flips'}:"
        )
        print_table(["From", "To", ">Images"], [[*pair.names, pair.images] for pair in pairs])
    say()
    if text := search_coverage(summary):
        say(text)
    say(f"Open {audit.folder}/{REPORT} for the pictures, what this means, and what to try next.")


def _flips(summary: AuditSummary) -> str:
    counts = summary.counts
    flips = counts.violations + counts.corrections + counts.drifts
    opening = f"Those {counts.suppressions:,} suppressions flipped {counted(flips, 'decision')}"
    if summary.task == "classify":
        opening = f"{flips:,} of those {counts.suppressions:,} suppressions changed the prediction"
    if not summary.labelled:
        return f"{opening}."
    return (
        f"{opening}: {counts.violations:,} from right to wrong (violations), {counts.corrections:,} from "
        f"wrong to right (corrections), and {counts.drifts:,} from one wrong class to another."
    )


def _print_ranking(summary: AuditSummary) -> None:
    say()
    say("The worst single channels:", "bold")
    rows = [
        [summary.channel_name(x.channel), points(x.drop), " to ".join(map(points, x.interval))]
        for x in summary.weakest.ranking[:RANKED_ROWS]
    ]
    print_table(["Channel", f">Points of {summary.words.measure} lost", ">95% interval"], rows)
    say(ranking(summary))

"""A verdict as JUnit XML and as Markdown."""

import re

import junitparser

from weaklink.gate.verdict import Verdict
from weaklink.progress import printable


def junit(verdict: Verdict) -> bytes:
    suite = junitparser.TestSuite("weaklink")
    for finding in verdict.findings:
        case = junitparser.TestCase(printable(finding.rule), "weaklink.check")
        case.system_out = printable(finding.detail)
        if not finding.passed:
            case.result = [junitparser.Failure(printable(finding.detail))]
        suite.add_testcase(case)
    document = junitparser.JUnitXml()
    document.add_testsuite(suite)
    document.update_statistics()
    return bytes(document.tostring())


def markdown(verdict: Verdict) -> str:
    def text(cell: str) -> str:
        """Entities, so that no renderer finds markup, a link or a mention in a class name."""
        line = printable(cell).replace("\n", " ")
        return re.sub(r"[\\`*_\[\]<>|&~$@#!]|:(?=\S)|(?<=www)\.", lambda x: f"&#{ord(x[0])};", line)

    rows = [
        f"| {'Passed' if x.passed else '**Failed**'} | {text(x.rule)} | {text(x.detail)} |"
        for x in verdict.findings
    ]
    title = f"### weaklink check {'passed' if verdict.passed else 'failed'}"
    return "\n".join([title, "", "| Result | Rule | Detail |", "|---|---|---|", *rows, ""])

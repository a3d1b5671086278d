"""The checks as a JUnit file, which CI systems show."""

from collections.abc import Sequence
from xml.etree import ElementTree

from rollproof.checks.finding import Result
from rollproof.checks.verdict import verdict_of
from rollproof.report.terminal import printable

_ELEMENTS = {"fail": "failure", "inconclusive": "error", "not_applicable": "skipped", "waived": "skipped"}


def junit(title: str, results: Sequence[Result]) -> str:
    """An inconclusive check is an error, not a skip, so that a run without a pass never shows green."""
    suite = ElementTree.Element("testsuite", name=printable(title))
    for result in results:
        status, detail = result.finding.status, printable(result.finding.detail)
        case = ElementTree.SubElement(suite, "testcase", classname=result.scope, name=result.name)
        if status == "pass":
            ElementTree.SubElement(case, "system-out").text = detail
        else:
            ElementTree.SubElement(case, _ELEMENTS[status], type=status, message=detail)
    if verdict_of(results) != "pass" and not any(
        result.finding.status in ("fail", "inconclusive") for result in results
    ):
        case = ElementTree.SubElement(suite, "testcase", classname="rollproof", name="verdict")
        ElementTree.SubElement(case, "error", type="inconclusive", message="No check ran.")
    for count, path in (
        ("tests", "testcase"),
        ("failures", "*/failure"),
        ("errors", "*/error"),
        ("skipped", "*/skipped"),
    ):
        suite.set(count, str(len(suite.findall(path))))
    root = ElementTree.Element("testsuites")
    root.append(suite)
    ElementTree.indent(root)
    return ElementTree.tostring(root, "unicode", xml_declaration=True)

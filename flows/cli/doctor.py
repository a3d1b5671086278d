"""`rollproof doctor`: what this machine can run, and how to get the rest."""

import argparse
import asyncio
import json
from dataclasses import asdict

from flows.launch.compose import compose
from rollproof import doctor
from rollproof.report.terminal import say


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        "rollproof doctor",
        description="Say what this machine can run, and how to get the rest.",
        epilog="Exit status: 0 if the default smoke can run, 1 if not.",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--timeout", type=float, default=30, metavar="SECONDS", help="for each part (default: 30)")
    options = parser.parse_args(arguments)
    if not options.timeout > 0:
        parser.error("--timeout must be over 0")
    settings = compose([])
    findings = asyncio.run(doctor.examine(settings, options.timeout))
    lacks = doctor.features(findings, settings)
    if options.json:
        parts = {name: asdict(finding) for name, finding in findings.items()}
        features = {name: {"works": not missing, "missing": missing} for name, missing in lacks.items()}
        lines = [json.dumps({"hardware": settings.hardware.name, "parts": parts, "features": features}, indent=2)]
    else:
        lines = [
            f"{finding.status:9}{name:12}{finding.detail}" + (f"\n{'':21}{finding.advice}" if finding.advice else "")
            for name, finding in findings.items()
        ]
        lines += ["", f"Here, with hardware={settings.hardware.name} by default:"]
        lines += [
            f"  no   {name}: needs {', '.join(lack)}" if lack else f"  yes  {name}" for name, lack in lacks.items()
        ]
    say("\n".join(lines), stderr=False)
    return 1 if lacks[doctor.SMOKE] else 0

import argparse
import importlib
import json
import os
import tempfile

import flows  # noqa: F401  (turns telemetry off, for the peers too)

MODULES = {
    "step": ["step_vs_trl", "step_vs_plain"],
    "model": ["update_vs_padded", "update_vs_padded_unshared", "embedded_vs_generate"],
    "vllm": ["vllm_utilisation"],
    "rollouts": ["rollouts_vs_verifiers", "rlm_vs_default"],
    "smoke": ["useful_share", "checks_overhead"],
    "growth": ["time_growth", "eval_memory_growth"],
    "turns": ["turn_cost_growth"],
    "viewer": ["viewer_first_paint"],
}
BENCHMARKS = {name: module for module, names in MODULES.items() for name in names}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", epilog=f"names: {', '.join(BENCHMARKS)}")
    parser.add_argument("names", nargs="*", metavar="NAME", help="all of them, if left out")
    parser.add_argument("--json", action="store_true", help="end with one JSON object of name: ratio")
    options = parser.parse_args()
    if unknown := set(options.names) - set(BENCHMARKS):
        parser.error(f"there is no benchmark {', '.join(unknown)}. They are: {', '.join(BENCHMARKS)}")
    for variable in [name for name in os.environ if name.startswith(("PREFECT_API", "MLFLOW_TRACKING"))]:
        del os.environ[variable]  # a team's servers should not get these runs
    if links := os.environ.get("PIP_FIND_LINKS"):
        os.environ.setdefault("UV_FIND_LINKS", links)
    ratios = {}
    with tempfile.TemporaryDirectory() as os.environ["ROLLPROOF_HOME"]:
        for name in options.names or BENCHMARKS:
            ratios[name] = round(getattr(importlib.import_module(f"benchmarks.{BENCHMARKS[name]}"), name)(), 3)
            print(f"{name}: {ratios[name]}", flush=True)
    if options.json:
        print(json.dumps(ratios))


if __name__ == "__main__":
    main()

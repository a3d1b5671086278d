import json
import subprocess
import sys
from pathlib import Path

BARE_BOX = """
import runpy, sys
sys.modules.update(dict.fromkeys(["pydantic", "pyarrow", "pandas", "prefect", "mlflow", "hydra", "aiohttp", "envkit"]))
runpy.run_module("benchmarks.gpu", run_name="__main__")
"""


def test_its_tiny_mode_passes_its_checks_with_none_of_the_other_packages():
    command = [sys.executable, "-c", BARE_BOX, "--tiny"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    figures = json.loads(done.stdout.splitlines()[-1])
    assert figures["gradient_error/segments/torch.float32"] < 1e-4 and 1.5 < figures["memory_growth/segments"] < 2.3
    for shape in ("2k+1k", "16k"):
        assert figures[f"trainer/{shape}/segments/speedup_from_sharing"] > 0
        assert figures[f"engine/{shape}/unshared/sampled_tokens_per_second"] > 0

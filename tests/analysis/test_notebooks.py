"""The notebooks, executed on a real smoke and a real eval."""

import copy

import nbformat
import pytest
from nbclient import NotebookClient
from traitlets.config import Config

from rollproof.paths import SHIPPED
from tests.api_server import api_server, reply
from tests.command import TOY

NOTEBOOKS = {path.stem: nbformat.read(path, 4) for path in sorted((SHIPPED / "notebooks").glob("*.ipynb"))}


@pytest.mark.parametrize("name", ["compare_runs", "explore_run", "study_truncation"])
def test_it_is_committed_without_outputs(name):
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in NOTEBOOKS[name].cells)


def cells_of(name, parameters, then):
    """With a clean namespace, these parameters after its own, and an assertion on what it worked out."""
    cells = [nbformat.v4.new_code_cell("%reset -f")]
    for cell in copy.deepcopy(NOTEBOOKS[name].cells):
        cell.id = nbformat.v4.new_code_cell().id
        cell.source += f"\n{parameters}" if "parameters" in cell.metadata.get("tags", ()) else ""
        cells.append(cell)
    return [*cells, nbformat.v4.new_code_cell(f"assert {then}")]


async def test_they_run_on_a_smoke_and_on_an_api_eval_without_token_counts(run_smoke, tmp_path):
    from flows.evaluate import evaluate
    from flows.launch.compose import compose

    smoke = await run_smoke("eval.tasks=10", "train.steps=1")
    with api_server(lambda body: reply("Hello.", usage=None)) as server:
        toy = [override for override in TOY if override.startswith(("env", "~env", "sampling"))]
        overrides = ["hardware=cpu", *toy, "+env.args.turns=2", "eval.tasks=10", *server.overrides]
        await evaluate(compose(overrides, "evaluate"), return_state=True)  # the `latest`; the toy fails its screening

    named, cut = f"RUN = {str(smoke.path)!r}", "bounds['episodes cut']['sampling.max_tokens']"
    cells = [
        *cells_of("explore_run", named, "len(episodes) == 28 and history['train/reward'].notna().any()"),
        *cells_of("explore_run", "", "len(episodes) == 10 and history['eval/reward'].notna().any()"),
        *cells_of("study_truncation", named, f"{cut} == episodes.truncated.sum() > 0"),
        nbformat.v4.new_code_cell("assert by_tokens.iloc[-1] == episodes.truncated.mean() and by_turns[2] == 0"),
        *cells_of("study_truncation", "", f"{cut} == 0 and counted.empty"),
        *cells_of("compare_runs", f"BASELINE = {str(smoke.path)!r}", "comparison.changes['truncated'].high < 0"),
        *cells_of("compare_runs", "STAGE = 'eval_before'", "comparison.status == 'incomparable'"),
    ]
    config = Config({"KernelManager": {"transport": "ipc", "ip": str(tmp_path / "k")}})
    await NotebookClient(nbformat.v4.new_notebook(cells=cells), kernel_name="python3", config=config).async_execute()

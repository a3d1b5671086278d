"""A flow's result in Prefect's UI."""

from prefect.artifacts import acreate_markdown_artifact

from rollproof.report.terminal import say
from rollproof.subruns import reason


async def show_in_prefect(markdown: str, key: str, description: str | None = None) -> None:
    try:
        await acreate_markdown_artifact(markdown, key=key, description=description)
    except Exception as error:  # the result stands without it
        say(f"Prefect did not get the summary: {reason(error)}")

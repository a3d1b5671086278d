"""The tasks that tell of a sweep's result. The result stands if they fail."""

import asyncio

from prefect.blocks.abstract import NotificationBlock
from prefect.blocks.core import Block

from rollproof.report.markdown import without_mentions
from rollproof.report.terminal import say
from rollproof.subruns import reason
from rollproof.sweep import wording
from rollproof.sweep.progress import Progress
from rollproof.sweep.settings import SweepSettings
from tasks.artifacts import show_in_prefect
from tasks.policies import once

NOTIFY_SECONDS = 60
_BODY_CHARS = 3000


async def announce(progress: Progress) -> None:
    result, settings = progress.result, progress.settings
    say(f"\n{wording.as_text(result, everything=True)}", stderr=False)
    say(f"report.html, summary.md and sweep.json: {progress.folder}", stderr=False)
    await show_in_prefect(wording.as_markdown(result), "sweep", result.verdict)
    if result.verdict != "pass" or settings.notify_on == "always":
        await notify(settings, wording.headline(result), wording.as_text(result, everything=False))


async def notify(settings: SweepSettings, subject: str, news: str | Exception) -> None:
    if not settings.notify:
        return
    body = news if isinstance(news, str) else f"{subject}\n{reason(news)}"
    if problem := await send_notification(settings.notify, subject, without_mentions(body)[:_BODY_CHARS]):
        say(f"{settings.notify} was not notified: {problem}")


@once
async def send_notification(slug: str, subject: str, body: str) -> str | None:
    """Returns what went wrong. An error's own words would quote the block's URL, which is its secret."""
    try:
        block: object = await Block.aload(slug)
    except Exception:
        return "Prefect's server has no such block."
    if not isinstance(block, NotificationBlock):
        return "it is not a notification block."
    try:
        with block.raise_on_failure():
            await asyncio.wait_for(block.notify(body, subject), NOTIFY_SECONDS)
    except Exception as error:
        return f"sending ended in {type(error).__name__}."
    return None

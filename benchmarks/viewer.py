"""How the viewer's times grow from a run of the usual size to one of 10,000 episodes with one of 32,000 tokens."""

import random
import shutil
import tempfile
import time
from pathlib import Path

import yaml
from playwright.sync_api import Browser, Page, sync_playwright
from tokenizers import ByteLevelBPETokenizer

from rollproof import load_run
from rollproof.config import Settings
from rollproof.episode import Call, Message, Node, Tokens, TrainEpisode
from rollproof.paths import SHIPPED
from rollproof.report.viewer import write_report
from rollproof.store.batch import Batch

LONG = "train-1-0-0"
USUAL, LARGE = (1_000, 1_000), (10_000, 32_000)
"""The episodes of a run, and the tokens of its longest. The others have 400."""
_STEP_EPISODES, _GROUP, _TURN_TOKENS, _REPLY_TOKENS = 500, 10, 200, 50
_PAINTED = "() => new Promise((done) => requestAnimationFrame(() => setTimeout(() => done(performance.now() / 1000))))"
# The browser's own first paint may be of the header alone.
_WATCH_VERDICT = f"""window.verdictPainted = new Promise((done) => {{
    const watcher = new MutationObserver(() => document.querySelector(".verdict") && (watcher.disconnect(), done()));
    watcher.observe(document, {{childList: true, subtree: true}});
}}).then({_PAINTED})"""


def viewer_first_paint() -> float:
    """Time to the overview at the large size, over that at the usual size. The other times are printed."""
    with tempfile.TemporaryDirectory() as home, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        usual, large = (_measure(browser, Path(home) / str(size[0]), *size) for size in (USUAL, LARGE))
    return large / usual


def make_run(folder: Path, episodes: int, longest: int) -> None:
    """Random passages of the manual, with random logprobs."""
    text = "".join(file.read_text("utf-8") for file in sorted(SHIPPED.glob("docs/*.md")))
    tokenizer, chance = ByteLevelBPETokenizer(), random.Random(0)
    tokenizer.train_from_iterator([text], vocab_size=4000, show_progress=False)
    ids = tokenizer.encode(text).ids
    folder.mkdir()
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = Settings.model_validate({"env": {"name": "passages", "entry": "passages:Passages", "path": "."}})
    (folder / "config.yaml").write_text(yaml.safe_dump(settings.model_dump()))
    for step, start in enumerate(range(0, episodes, _STEP_EPISODES), 1):
        batch = Batch[TrainEpisode](folder, "train", step)
        for number in range(min(_STEP_EPISODES, episodes - start)):
            group, attempt = divmod(number, _GROUP)
            name = f"train-{step}-{group}-{attempt}"
            episode = TrainEpisode(episode_id=name, task_id=str(group), stage="train", step=step, group=group)
            episode.reward, episode.advantage = chance.random(), chance.random() - 0.5
            for _ in range((longest if name == LONG else 400) // _TURN_TOKENS):
                at = chance.randrange(len(ids) - _TURN_TOKENS)
                _add_turn(episode, ids[at : at + _TURN_TOKENS], tokenizer, chance)
            batch.episodes.append(episode)
        batch.save()


def _add_turn(episode: TrainEpisode, ids: list[int], tokenizer: ByteLevelBPETokenizer, chance: random.Random) -> None:
    turn, prompt, reply = len(episode.calls), ids[:-_REPLY_TOKENS], ids[-_REPLY_TOKENS:]
    episode.messages.append(Node(Message("user", tokenizer.decode(prompt)), 2 * turn - 1 if turn else None, "main"))
    episode.messages.append(Node(Message("assistant", tokenizer.decode(reply)), 2 * turn, "main"))
    shared, logprobs = turn * _TURN_TOKENS, [-chance.expovariate(1) for _ in reply]
    parent = turn - 1 if turn else None
    episode.calls.append(Call(2 * turn + 1, parent, 0, "stop", shared + len(prompt), len(reply), 512, False))
    episode.tokens.append(Tokens(shared, prompt, reply, logprobs, [each * chance.gauss(1, 0.02) for each in logprobs]))


def _measure(browser: Browser, folder: Path, episodes: int, longest: int) -> float:
    make_run(folder, episodes, longest)
    started = time.monotonic()
    report = write_report(load_run(folder))
    seconds = {"write": time.monotonic() - started}
    page = browser.new_page()
    page.add_init_script(_WATCH_VERDICT)
    page.goto(report.as_uri())
    seconds["first paint"] = page.evaluate("window.verdictPainted")
    fragments = {
        "list": "page=episodes",
        "first search": "page=episodes&text=verdict",
        "next search": "page=episodes&text=truncat",
        "open an episode": "episode=train-2-7-3",
        "open the longest": f"episode={LONG}",
        "its tokens": f"episode={LONG}&view=tokens",
    }
    seconds |= {name: _open(page, fragment) for name, fragment in fragments.items()}
    page.close()
    times = [f"{name} {value:.2f} s" for name, value in seconds.items()]
    print(f"{episodes} episodes, up to {longest} tokens, {report.stat().st_size / 1e6:.1f} MB: {', '.join(times)}")
    return seconds["first paint"]


def _open(page: Page, fragment: str) -> float:
    started: float = page.evaluate(_PAINTED)
    page.evaluate("(fragment) => { location.hash = fragment }", fragment)
    page.wait_for_selector("main[aria-busy=false]")
    ended: float = page.evaluate(_PAINTED)
    return ended - started

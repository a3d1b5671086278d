"""The HTML page, with its styles, scripts and data inside it."""

import base64
import gzip
import hashlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import jinja2
from pydantic_core import to_json

from rollproof.episode import BUDGET_SETTINGS
from rollproof.keys import flatten
from rollproof.report.viewer.outline import fields
from rollproof.report.viewer.records import Record
from rollproof.store.stored_run import StoredRun

_HERE = Path(__file__).parent


def encode(value: Any) -> bytes:
    """JSON that cannot close a script element. NaN and the infinities become strings that `Number` reads."""
    return to_json(value, inf_nan_mode="strings").replace(b"<", rb"\u003c")


def chunk(rows: Sequence[Record], *parts: Any) -> str:
    """Rows of the table, then compressed parts that the page unpacks only when it needs them."""
    packed = (base64.b64encode(gzip.compress(encode(part), 4, mtime=0)).decode() for part in parts)
    listed = f'<script type="application/json" class="rows">{encode(rows).decode()}</script>'
    return listed + "".join(f'<script type="text/plain">{part}</script>' for part in packed) + "\n"


def render(run: StoredRun, steps: Sequence[Record], chunks: Iterable[str], held: int | None) -> bytes:
    """`held` counts the episodes inside the page. It is None if a server has them."""
    settings, error_log = dict(flatten(run.config)), run.folder / "logs" / "error.log"
    broke = run.summary is None and error_log.is_file()
    overview = {
        "name": run.folder.name,
        "summary": run.summary,
        "steps": steps,
        "settings": fields(settings),
        "budgets": {cause: (name, settings.get(name)) for cause, name in BUDGET_SETTINGS.items()},
        "held": held,
        "broke": broke,
        # A report travels, and logs stay in the run's folder.
        "traceback": error_log.read_text("utf-8", "replace") if broke and held is None else None,
    }
    style, script = _joined("styles"), f'"use strict";\n{_joined("scripts")}\nstart();'
    policy = f"default-src 'none'; script-src {_hashed(script)}; style-src {_hashed(style)}; img-src data:"
    policy += "; base-uri 'none'; form-action 'none'" + ("; connect-src 'self'" if held is None else "")
    template = jinja2.Template((_HERE / "page.html.jinja").read_text("utf-8"), autoescape=True)
    parts = template.generate(
        name=run.folder.name,
        verdict=(run.summary or {}).get("verdict") or "no verdict",
        policy=policy,
        style=style,
        script=script,
        overview=encode(overview).decode(),
        chunks=chunks,
    )
    return b"".join(part.encode() for part in parts)


def _joined(folder: str) -> str:
    return "\n".join(file.read_text("utf-8") for file in sorted((_HERE / folder).glob("*.*s")))


def _hashed(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"

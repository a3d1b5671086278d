"""An environment gets the secrets that it declares and no others, and none of them comes back."""

import json
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rollproof.errors import ConfigError, EpisodeError
from rollproof.redaction import Redactor
from tests.scripted import call, said

KEY = 'Zq7head/é "mid"\\+Xk9tail'
HIDDEN = "[redacted:TOY_KEY]"


@pytest.fixture(autouse=True)
def key(monkeypatch):
    monkeypatch.setenv("TOY_KEY", KEY)


def clean(text):
    return HIDDEN in text and "Zq7head" not in text and "Xk9tail" not in text


async def test_nothing_that_leaves_the_host_holds_a_secret(host, play, tmp_path, monkeypatch):
    passed = {"TOY_PLACE": "here", "TOY_OPTIONAL": "optional-value", "TOY_TOKEN": "misfiled-value"}
    for name, value in (passed | {"OTHER_KEY": "other-value", "TOY_URL": "db://me:p%40ssword-1@db"}).items():
        monkeypatch.setenv(name, value)
    environment = host("Leaking", variables=["TOY_PLACE", "TOY_UNSET", "TOY_TOKEN", "TOY_URL"])
    (task,) = await environment.tasks("train", 1, 0)
    episode = await play([call("leak", way="return"), "Done."], task, environment=environment)
    assert episode.reward == 1, "the environment got its task's data back as it wrote it"
    assert episode.metrics == {HIDDEN: 1}
    variables = json.loads(said(episode, "tool")[0])["variables"]
    assert {name: value for name, value in variables.items() if name.startswith(("TOY", "OTHER"))} == {
        "TOY_KEY": HIDDEN,
        "TOY_OPTIONAL": "[redacted:TOY_OPTIONAL]",
        "TOY_TOKEN": "[redacted:TOY_TOKEN]",
        "TOY_URL": "db://me:[redacted:TOY_URL-password]@db",
        "TOY_PLACE": "here",
    }
    raised, crashed = [await play([call("leak", way=way)], task, environment=environment) for way in ("raise", "crash")]
    assert f"last words {HIDDEN}" in crashed.error
    assert (await play(["Done."], task, environment=environment)).reward == 1, "also after a restart"
    await environment.close()
    log = (tmp_path / "host.log").read_text()
    assert f"child {HIDDEN}" in log
    for shown in (task, episode, raised.error, crashed.error, environment.provenance, environment.skipped, log):
        assert clean(str(shown)), shown


async def test_a_stored_task_is_not_played_with_a_placeholder_for_its_secret(host):
    (task,) = await host("Leaking").tasks("train", 1, 0)
    with pytest.raises(EpisodeError, match="stored without its secret"):
        async with host("Leaking").session(task):
            pass


async def test_a_refusal_of_the_options_is_redacted(host):
    with pytest.raises(ConfigError) as refusal:
        await host("Leaking", refuse=True).tasks("train", 1, 0)
    assert clean(str(refusal.value))


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ({"secrets": ["TOY_KEY", "TOY_UNSET", "TOY_BLANK"]}, "not set: TOY_UNSET, TOY_BLANK"),
        ({"secrets": ["TOY_SHORT"]}, "TOY_SHORT has under 8 characters"),
        ({"note": {"urls": [f"?key={quote(KEY)}"]}}, "env.args holds the value of TOY_KEY"),
        ({"secrets": [KEY]}, "a value where a variable's name belongs"),
        ({"variables": ["Zq7head_like_a_name"]}, "a value where a variable's name belongs"),
    ],
)
async def test_secrets_are_checked_before_the_run(host, monkeypatch, args, message):
    for name, value in {"TOY_BLANK": " ", "TOY_SHORT": "1", "TOY_OTHER": "Zq7head_like_a_name"}.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(ConfigError, match=message) as refusal:
        await host("Leaking", **args).check_options()
    assert "Zq7head" not in str(refusal.value)


SPELLINGS = [
    *(str, json.dumps, repr, ascii, quote, quote_plus),
    lambda key: quote(quote(key, safe="")),
    lambda key: json.dumps(json.dumps(key).replace("/", "\\/")),
    lambda key: repr(key.encode()),
]


@settings(deadline=None, max_examples=60)
@given(st.text("aZ9 /+=%&\"'\\\n\té€😀", min_size=4, max_size=12))
def test_every_spelling_is_redacted(middle):
    redactor = Redactor({"TOY_KEY": (key := f"Zq7head{middle}Xk9tail")})
    for spell in SPELLINGS:
        assert clean(redactor.redact(spell(key))), spell(key)


def test_a_secret_is_redacted_wherever_the_output_is_cut():
    redactor, output = Redactor({"TOY_KEY": f"{KEY}\n"}), f"{'x' * 1000}{KEY} and\n{KEY}".encode()
    for size in (1, 7, 1010, 5000):
        chunks = (output[start : start + size] for start in range(0, len(output), size))
        assert "".join(redactor.stream(chunks)) == f"{'x' * 1000}{HIDDEN} and\n{HIDDEN}"


def test_overlapping_numeric_and_many_lined_secrets():
    redactor = Redactor({"A": "abcdefgh", "B": "abcdefgh-more", "PIN": "12345678", "PEM": "first line\nsecond line"})
    assert redactor.redact(["abcdefgh-more", 12345678, 1234, "  second line"]) == [
        *("[redacted:B]", "[redacted:PIN]", 1234, "  [redacted:PEM]")
    ]

"""What needs no browser: token text, the places of cuts, the file and the server."""

import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

import pytest
from tokenizers import Tokenizer, decoders, models, normalizers

from flows.cli import view
from rollproof.episode import Call, EvalEpisode, Message, Node
from rollproof.errors import ConfigError, RunError
from rollproof.report.viewer import write_report
from rollproof.report.viewer.cuts import Cuts, find_cuts
from rollproof.report.viewer.vocabulary import Spelling, Vocabulary
from tests.conftest import MODEL
from tests.scripted import block, call, words
from tests.tiny import episode as tiny_episode
from tests.viewer.runs import store

TEXT = "a 鸚鵡 é🦜\n\t\x00 ÿ"


def get(address, **headers):
    with build_opener(ProxyHandler({})).open(Request(address, headers=headers)) as response:
        return response.read().decode()


def as_bytes(spelling, ids):
    return b"".join(piece.encode() if isinstance(piece := spelling.of(token), str) else bytes(piece) for token in ids)


def greeting(name="a", step=1):
    episode = tiny_episode(
        ([1, 2], [3]), reward=1.0, name=name, messages=[Node(Message("assistant", "Hi"), None, "main")]
    )
    episode.step = step
    return episode


def test_the_pieces_of_byte_level_bpe_are_the_texts_bytes(renderer):
    spelling = Spelling(renderer.tokenizer_json())
    assert as_bytes(spelling, [*renderer.encode(TEXT), renderer.end_of_turn]) == f"{TEXT}<|im_end|>".encode()
    assert spelling.of(10**7) is None


def test_the_pieces_of_sentencepiece_with_byte_fallback_are_the_texts_bytes():
    pieces = ["▁", "a", "é", "ÿ", *(f"<0x{byte:02X}>" for byte in range(256))]
    tokenizer = Tokenizer(models.BPE({piece: index for index, piece in enumerate(pieces)}, [], byte_fallback=True))
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    tokenizer.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
    assert as_bytes(Spelling(tokenizer.to_str()), tokenizer.encode(TEXT).ids) == TEXT.encode()


def test_an_older_runs_tokenizer_is_found_by_its_models_name(model_folder, tmp_path):
    def described(name, revision=None):
        run = store(tmp_path, [], model={"name": name})
        run.config["pins"] = {"model": {"revision": revision}}
        return Vocabulary(run).describe([2])

    found = {"pieces": {2: "<|im_end|>"}, "special": [2], "problem": None}
    assert described(str(model_folder)) == described(MODEL, model_folder.name) == found
    assert "hub's cache" in described(MODEL, "0" * 40)["problem"]
    (tmp_path / "tokenizer.json").write_text("{")
    assert "cannot be read" in described(MODEL)["problem"]


async def test_a_full_window_is_placed_with_the_agent_whose_window_it_was(play):
    limits = {"limits": {"context_tokens": 600}, "sampling": {"max_tokens": 50}}
    rlm = {"task": {"kind": "tools"}, "harness": {"name": "rlm"}, **limits}
    went_on = await play([block("rlm('word ' * 1000)"), block("finish()")], **rlm)
    finished = await play([block("rlm('word ' * 1000)\nfinish()")], **rlm)
    assert find_cuts(went_on, 50, 600) == find_cuts(finished, 50, 600) == Cuts({}, ["main.1"], [])

    both = await play([words(99), words(99)], {"prompt": words(480), "user": ["More."]}, **limits)
    assert find_cuts(both, 50, 600) == Cuts({0: "generation", 1: "context"}, [], [])
    observed = await play([call("echo", text="word ", times=900)], {"kind": "tools"}, **limits)
    assert find_cuts(observed, 50, 600) == Cuts({}, ["main"], [])


def test_an_apis_reply_past_the_window_is_a_cut_although_it_finished():
    messages = [Node(Message("user", "Hi"), None, "main"), Node(Message("assistant", "Hi"), 0, "main")]
    episode = EvalEpisode(episode_id="a", task_id="a", stage="eval", step=0, group=0, messages=messages)
    episode.calls, episode.causes = [Call(1, None, 0, "stop", 590, 20, 50, False)], ["context"]
    assert find_cuts(episode, 50, 600) == Cuts({0: "context"}, [], [])


def test_a_run_of_format_1_is_written_whole_without_torch(tmp_path):
    run = store(tmp_path, [])
    for name in ("train", "eval"):
        (tmp_path / "episodes" / name).mkdir(parents=True)
        old = Path(__file__).parents[1] / f"record/format_1/{name}.parquet"
        shutil.copy(old, tmp_path / f"episodes/{name}/00001-{name}-0000.parquet")
    script = "import sys, rollproof, rollproof.report.viewer as viewer"
    script += "; viewer.write_report(rollproof.load_run(sys.argv[1])); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True, check=True).stdout
    assert not {"torch", "transformers"} & set(loaded.split())
    html, episodes = (tmp_path / "report.html").read_text(), list(run.episodes())
    assert episodes and all(f'"id":"{episode.episode_id}"' in html for episode in episodes)


def test_the_log_of_a_broken_run_is_served_but_stays_out_of_the_file(serve, tmp_path):
    run = store(tmp_path, [])
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs/error.log").write_text("KeyError: private")
    html = write_report(run).read_text()
    assert '"broke":true' in html and "private" not in html
    assert "KeyError: private" in get(serve(run))


def test_the_server_follows_a_running_run_and_answers_only_to_its_own_name(serve, tmp_path):
    address = serve(store(tmp_path, [greeting()]))
    store(tmp_path, [greeting("later", 2)], summary={"verdict": "pass"})
    assert '"id":"later"' in (html := get(address)) and '"verdict":"pass"' in html
    assert json.loads(get(f"{address}episode?id=later"))[0]["contents"] == ["Hi"]
    assert json.loads(get(f"{address}search?text=hI", Host="localhost:9")) == ["a", "later"]
    for path, host, status in [
        ("", "example.test", 403),
        ("config.yaml", "localhost", 404),
        ("episode?id=b", "localhost", 404),
    ]:
        with pytest.raises(HTTPError) as refused:
            get(address + path, Host=host)
        assert refused.value.code == status


def test_the_command_serves_until_ctrl_c_and_explains_bad_input(tmp_path):
    store(tmp_path / "a run", [greeting()])
    script = "import signal, sys, flows.cli; signal.signal(2, signal.default_int_handler); sys.exit(flows.cli.main())"
    command = [sys.executable, "-c", script, "view", tmp_path / "a run", "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            address = process.stdout.readline().strip()
            assert address.startswith("http://127.0.0.1:") and '"id":"a"' in get(address)
            for port in (address.rstrip("/").rpartition(":")[2], "70000"):
                with pytest.raises(ConfigError, match=f"Port {port} cannot be used"):
                    view.main([str(tmp_path / "a run"), "--port", port])
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 0
    with pytest.raises(ConfigError, match="is not a run"):
        view.main([str(tmp_path)])
    (tmp_path / "a run/episodes/train/00001-train-0000.parquet").write_text("damaged")
    with pytest.raises(RunError, match=r"00001-train-0000\.parquet cannot be read"):
        view.main([str(tmp_path / "a run")])

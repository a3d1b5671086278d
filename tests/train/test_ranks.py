"""FSDP2 on two gloo ranks, under real torchrun."""

import contextlib
import math
import shlex
import subprocess
import sys

import psutil
import pytest
import torch
from safetensors.torch import load_file

from flows.launch.compose import compose
from flows.smoke import smoke
from rollproof.config import Settings
from rollproof.errors import RunError
from rollproof.models import Checkpoint
from rollproof.probes.scoring import scored_alone
from rollproof.ranks import Ranks, join_command
from rollproof.servers import free_port
from rollproof.train.trainer import Trainer
from tests.scripted import TOYBOX
from tests.tiny import episode, tiny_model
from tests.train.batches import CLIP, MIXTURE, TEMPERATURE, batch


def rank_processes():
    children = psutil.Process().children(recursive=True)
    with_commands = [(child, child.as_dict(["cmdline"])["cmdline"] or []) for child in children]
    return [child for child, command in with_commands if "rollproof.train.rank" in command]


def state(trainer, folder):
    trainer.save_state(folder)
    return {name: tensor for file in folder.iterdir() for name, tensor in load_file(file).items()}


def logprobs(episodes):
    return torch.tensor([value for each in episodes for tokens in each.tokens for value in tokens.trainer_logprobs])


@contextlib.contextmanager
def two_ranks(folder, nodes):
    """Two nodes are two torchruns on this machine, the second started with the command that the run prints."""
    train = {"ranks": 2} if nodes == 1 else {"nodes": 2, "rendezvous": f"127.0.0.1:{free_port()}"}
    settings = Settings(env=TOYBOX, train=train)
    other = nodes > 1 and subprocess.Popen([sys.executable, *shlex.split(join_command(settings, 1))[1:]])
    try:
        with contextlib.closing(Ranks(settings, None, folder / "trainer.log")) as ranks:
            yield ranks
        assert not other or other.wait(60) == 0
    finally:
        if other:
            other.terminate()
            other.wait()
    assert rank_processes() == []


@pytest.mark.parametrize(
    "kind, changes, options, nodes",
    [
        ("qwen3_moe", MIXTURE | {"tie_word_embeddings": True, "vocab_size": 97}, {"embeddings": True}, 1),
        pytest.param("qwen3", {}, {"lora_rank": 3, "activation_checkpointing": True}, 2, marks=pytest.mark.servers),
    ],
)
def test_two_ranks_give_one_ranks_gradient_weights_and_state(kind, changes, options, nodes, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    tiny_model(kind, **changes).save_pretrained(tmp_path / "model")
    checkpoint = Checkpoint(tmp_path / "model", "float32", "cpu")
    options |= {"micro_batch_tokens": 30, "max_grad_norm": 0.05}
    torch.manual_seed(7)
    one = Trainer(checkpoint.load(), **options)
    with two_ranks(tmp_path, nodes) as two:
        two.call("load", checkpoint, 7, **options)
        seen = []
        for name, trainer in (("one", one), ("two", two)):
            warm = trainer.imitate([episode(([3, 4], [5, 6]))], 0.01)  # one row, so a rank is idle
            trainer.forget_moments()
            update = trainer.reinforce(batch(), 0.0, TEMPERATURE, CLIP)
            seen.append([warm, update, state(trainer, tmp_path / name)])
        (warm, update, expected), (warm_of_two, update_of_two, found) = seen
        assert vars(warm_of_two) == pytest.approx(vars(warm), rel=1e-4)
        assert (update_of_two.loss, update_of_two.grad_norm) == pytest.approx((update.loss, update.grad_norm), rel=1e-3)
        assert update.grad_norm > 0.05 and math.isfinite(update.grad_norm)
        # After one step, the first moment is a tenth of the clipped gradient.
        gradient, of_two = (
            torch.cat([s[n].flatten() for n in expected if n.endswith("avg")]) for s in (expected, found)
        )
        assert (of_two - gradient).norm() < 1e-3 * gradient.norm()

        two.load_state(tmp_path / "one")
        torch.testing.assert_close(state(two, tmp_path / "again"), expected, rtol=0, atol=0)
        seen = []
        for trainer in (one, two):
            trainer.measure(before := batch(), TEMPERATURE)
            trainer.reinforce(batch(), 1e-3, TEMPERATURE, CLIP)
            trainer.measure(magnified := batch(), TEMPERATURE, 4)
            trainer.measure(after := batch(), TEMPERATURE)
            alone = trainer.inspect(scored_alone, after[0], TEMPERATURE)
            scores = [logprobs(each) for each in (before, magnified, after, [alone])]
            seen.append([*scores, trainer.weights(), trainer.adapter() or {}])
        torch.testing.assert_close(*seen, rtol=1e-3, atol=1e-3)
        assert (seen[0][2] - seen[0][0]).abs().max() > 0.01


@pytest.mark.servers
async def test_two_ranks_pass_the_smoke_and_a_killed_one_ends_in_a_run_that_resumes(run_smoke, monkeypatch, tmp_path):
    call, listening = Ranks.call, set()

    def kill_a_rank_in_step_2(ranks, method, *arguments, **options):
        if method == "reinforce" and arguments[0][0].step == 2:
            for process in rank_processes():
                listening.update(c.laddr.ip for c in process.net_connections() if c.status == psutil.CONN_LISTEN)
            next(process for process in rank_processes() if process.environ().get("RANK") == "1").kill()
        return call(ranks, method, *arguments, **options)

    with monkeypatch.context() as patch, pytest.raises(RunError, match=r"(?s)lost a rank.*SIGKILL.*run.resume=true"):
        patch.setattr(Ranks, "call", kill_a_rank_in_step_2)
        await run_smoke("train.ranks=2", "train.checkpoint_steps=1", "model.dtype=bfloat16")
    assert listening == {"127.0.0.1"} and rank_processes() == []
    resumed = await smoke(compose(["run.resume=true", f"run.dir={tmp_path / 'run-0'}"]), return_state=True)
    assert resumed.name == "Pass" and rank_processes() == []

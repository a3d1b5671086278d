"""One process of a sharded trainer, under torchrun. The first takes the run's calls and repeats them to the others.

python -m rollproof.train.rank cpu|cuda [SOCKET]
"""

import os
import pickle
import socket
import sys
import traceback
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

import torch
from torch import distributed

from rollproof.episode import Tokens, TrainEpisode
from rollproof.models import Checkpoint
from rollproof.train.sharded import ShardedTrainer

MEETING = "ROLLPROOF_RANKS_MEET_AT"
IDLE = timedelta(days=30)
"""Ranks wait for their next call for as long as the rollouts take."""


def tokens_in(arguments: tuple[Any, ...]) -> list[Tokens]:
    """A call records logprobs in these, and they go back with its result."""
    episodes = (each for argument in arguments if isinstance(argument, list | tuple) for each in argument)
    return [tokens for episode in episodes if isinstance(episode, TrainEpisode) for tokens in episode.tokens]


def serve(device: str, address: str | None) -> None:
    if device == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    backend = "nccl" if device == "cuda" else "gloo"
    distributed.init_process_group(backend, os.environ.get(MEETING, "env://"), rank=rank, world_size=ranks)
    calls = distributed.new_group(backend="gloo", timeout=IDLE)  # waiting on NCCL would keep the GPUs busy
    assert isinstance(calls, distributed.ProcessGroup)
    stream = None
    if rank == 0:
        assert address, "Node 0 is the run's own: give this one another --node-rank."
        connection = socket.socket(socket.AF_UNIX)
        connection.connect(address)
        stream = connection.makefile("rwb")
    trainer = None
    while True:
        call = [pickle.load(stream) if stream else None]
        distributed.broadcast_object_list(call, 0, calls)
        if call[0] is None:
            break
        method, arguments, options = call[0]
        if trainer is None:
            trainer, result = _load(device, *arguments, **options), None
        else:
            result = getattr(trainer, method)(*arguments, **options)
        if stream:
            for part in _answer(result, arguments):
                pickle.dump(part, stream)
            stream.flush()
    distributed.destroy_process_group()


def _load(device: str, checkpoint: Checkpoint, seed: int, **options: Any) -> ShardedTrainer:
    torch.manual_seed(seed)  # LoRA starts from random values, the same on every rank
    return ShardedTrainer(checkpoint.load(), device, **options)


def _answer(result: Any, arguments: tuple[Any, ...]) -> Iterator[Any]:
    """A dict goes an item at a time, since pickling holds a second copy of all that it is given."""
    items = result if isinstance(result, dict) else {}
    yield {} if items else result, len(items), [tokens.trainer_logprobs for tokens in tokens_in(arguments)]
    yield from items.items()


if __name__ == "__main__":
    try:
        serve(sys.argv[1], sys.argv[2] if len(sys.argv) > 2 else None)
    except Exception as error:
        traceback.print_exc()
        print(f"rank {os.environ.get('RANK')} failed: {error!r}", flush=True)
        os._exit(1)  # a normal exit could wait for the other ranks

"""The engine interface over one or more vLLM servers: a request goes to one, and a load to all."""

import asyncio
import contextlib
import shutil
import uuid
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rollproof.concurrency import together
from rollproof.engine.interface import Adapter, Request, SampledText, SampledTokens
from rollproof.engine.vllm_client import Client
from rollproof.engine.vllm_connection import Connection
from rollproof.errors import EpisodeError, RunError

if TYPE_CHECKING:
    from torch import Tensor

PARTING_SECONDS = 5


class VllmEngine:
    """It imports torch only to load weights, so that checking a configuration needs none."""

    def __init__(self, clients: list[Client], scratch: Path, facts: dict[str, str], serves_adapters: bool) -> None:
        self._clients, self._scratch, self._facts, self.serves_adapters = clients, scratch, facts, serves_adapters
        self._adapters: list[str] = []
        """Those whose files exist. A server reads them again if its other clients' adapters have pushed ours out."""

    @property
    def connection(self) -> Connection:
        """To the first server."""
        return self._clients[0].connection

    def describe(self) -> dict[str, str]:
        return dict(self._facts)

    def replicas(self) -> list[VllmEngine]:
        return [VllmEngine([client], self._scratch, self._facts, self.serves_adapters) for client in self._clients]

    async def sample(self, request: Request) -> SampledTokens:
        return await self._client_for(request).sample(request)

    async def complete(self, request: Request) -> SampledText:
        return await self._client_for(request).complete(request)

    async def load_weights(self, weights: Mapping[str, Tensor]) -> None:
        from rollproof.engine.vllm_weights import write_weights
        from rollproof.models import on_torch_thread

        folder = self._scratch / f"weights-{uuid.uuid4().hex}"
        for client in self._clients:
            client.forget_cache()
        try:
            await on_torch_thread(write_weights, weights, folder)
            await self._tell("/collective_rpc", {"method": "reload_weights", "kwargs": {"weights_path": str(folder)}})
            # For an attached server's other clients. It does nothing while one has a request running, hence our salt.
            await self._tell("/reset_prefix_cache", {})
        except EpisodeError as error:
            raise RunError(
                f"vLLM could not load the new weights from {folder}. An attached server must see that same path, "
                f"and needs a restart after a failed load. {error}"
            ) from None
        finally:
            await _remove(folder)

    async def load_adapter(self, adapter: Adapter) -> None:
        """Under a new name and path each time: under the old ones, vLLM would go on using its KV cache."""
        from rollproof.engine.vllm_weights import write_adapter
        from rollproof.models import on_torch_thread

        self._adapters.append(name := f"rollproof-adapter-{uuid.uuid4().hex}")
        try:
            await on_torch_thread(write_adapter, adapter, self._scratch / name)
            await self._tell("/v1/load_lora_adapter", {"lora_name": name, "lora_path": str(self._scratch / name)})
            for client in self._clients:
                client.adapter = name
                client.forget_cache()
            while len(self._adapters) > 1:
                await self._tell("/v1/unload_lora_adapter", {"lora_name": self._adapters[0]})
                await _remove(self._scratch / self._adapters.pop(0))
        except EpisodeError as error:
            raise RunError(
                f"vLLM could not change to the adapter in {self._scratch / name}. An attached server must see that "
                f"same path. A new run with engine.adapters=false sends merged weights instead. {error}"
            ) from None

    async def close(self) -> None:
        try:
            await asyncio.gather(*map(self._leave, self._clients))
        finally:
            while self._adapters:
                await _remove(self._scratch / self._adapters.pop())

    async def _leave(self, client: Client) -> None:
        try:
            for name in [] if client.connection.server else self._adapters:
                with contextlib.suppress(EpisodeError, RunError, TimeoutError):
                    unloading = client.connection.text("/v1/unload_lora_adapter", {"lora_name": name})
                    await asyncio.wait_for(unloading, PARTING_SECONDS)
        finally:
            await client.connection.close()

    async def _tell(self, route: str, body: dict[str, Any]) -> None:
        await together(client.connection.text(route, body) for client in self._clients)

    def _client_for(self, request: Request) -> Client:
        number = zlib.crc32(request.episode_id.encode()) if request.episode_id else request.seed
        return self._clients[number % len(self._clients)]


async def _remove(folder: Path) -> None:
    from rollproof.models import on_torch_thread

    # On the thread that wrote it, so that after a cancellation this comes behind the write.
    await on_torch_thread(lambda: shutil.rmtree(folder, ignore_errors=True))

"""Run a hub in this process and export to it."""

import time
from contextlib import AsyncExitStack, asynccontextmanager

import aiohttp
import grpc
from msgspec import msgpack

from modeltap.config.settings import Settings
from modeltap.service import run_hub
from modeltap.util.otlp import observations
from tests.support.observations import build_observation
from tests.support.sidecars import ServiceClient

KEY, TOKEN = "a key for sidecars", "a-token-for-sending"


def build_export_request(sequences, response_model="a", **fields):
    """Build a request with one observation per sequence number."""
    fields = {"time": time.time()} | fields
    batch = (build_observation(response_model, sequence=n, **fields) for n in sequences)
    return observations.encode_export_request({"service.name": "shop"}, map(msgpack.encode, batch))


class HubClient(ServiceClient):
    async def post_logs(self, body, **headers):
        return await self.post_body("v1/logs", body, **headers)

    async def post_body(self, path, body, **headers):
        headers = {"content_type": observations.PROTOBUF} | headers
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        async with aiohttp.request("POST", self.url / path, data=body, headers=headers) as response:
            return response.status, await response.read()

    async def export_over_grpc(
        self, body, compression=None, service=observations.GRPC_SERVICE, **metadata
    ):
        async with grpc.aio.insecure_channel(self.grpc_url.authority) as channel:
            call = channel.unary_unary(f"/{service}/{observations.GRPC_METHOD}")
            try:
                return "OK", await call(body, metadata=[*metadata.items()], compression=compression)
            except grpc.aio.AioRpcError as error:
                return error.code().name, error.details()

    async def wait_for_observations(self, at_least):
        return await self.wait_for_metric("modeltap_hub_observations_total", at_least)

    async def wait_for_rejections(self, reason):
        return await self.wait_for_metric("modeltap_hub_refused_total", reason=reason)


@asynccontextmanager
async def run_hub_in_process(**settings):
    resolved_settings = Settings(**{"port": 0, "grpc_port": 0, "admin_port": 0} | settings)
    async with AsyncExitStack() as stack:
        service = await stack.enter_async_context(run_hub(resolved_settings))
        client = HubClient(service.url, service.admin_url)
        client.grpc_url, client.stop = service.urls["grpc_port"], stack.aclose
        yield client

"""Synthetic services whose calls go through the real detectors, with an admin server."""

import time
from contextlib import asynccontextmanager
from random import Random

from aiohttp.test_utils import TestClient, TestServer
from msgspec import structs
from prometheus_client import CollectorRegistry

from modeltap.config.phrases import Phrases
from modeltap.extensions.admin import AdminServer
from modeltap.features import FeatureExtractor
from modeltap.pipeline.monitor import Monitor
from modeltap.records import Answer, Call, Prompt, Server
from modeltap.records.call import Usage
from tests.support.traffic import PLAIN, generate_question

EXTRACTOR = FeatureExtractor("a key for tests", phrases=Phrases())
SERVER = Server("api.example.com", "127.0.0.1", 1)


class Fleet:
    def __init__(self, store=None, **options):
        self.monitor = Monitor(notify=lambda finding: None, store=store, **options)
        self.registry, self._random, self.now = CollectorRegistry(), Random(0), time.time()

    def send_calls(
        self,
        service,
        model,
        response_model,
        calls,
        minutes,
        style=PLAIN,
        errors=0.0,
        seconds=1.0,
        system="Help.",
        **fields,
    ):
        """Spread `calls` evenly over `minutes`, a (start, end) pair of minutes before now.

        `fields` override those of `Observation`.
        """
        random, (start, end) = self._random, minutes
        for index in range(1, calls + 1):
            question = generate_question(random)
            text = style(random, question)
            usage = Usage(input=(len(system) + len(question.text)) // 4, output=len(text) // 4)
            call = Call(
                server=SERVER,
                time=self.now - 60 * (start - (start - end) * index / calls),
                prompt=Prompt(model=model, system=system, turns=1, last_turn=question.text),
                answer=Answer(model=response_model, text=text, usage=usage),
                error="529" if random.random() < errors else "",
            )
            latency = seconds * random.lognormvariate(0, 0.2)
            observation = EXTRACTOR.extract_observation(call)
            self.monitor.process_observation(
                structs.replace(
                    observation,
                    stream=structs.replace(observation.stream, service=service, environment="prod"),
                    trace_id=random.randbytes(16).hex(),
                    duration=latency * (100 + len(call.answer.text) / 4) / 200,
                    **fields,
                )
            )
        self.monitor.write_checkpoint()
        return self

    def accept_findings(self, minutes_ago=0, actor=""):
        for finding in self.monitor.get_findings():
            self.monitor.accept_finding(finding.id, self.now - 60 * minutes_ago, actor)
        return self

    def repoint_alias(self, service="shop", model="alias"):
        self.send_calls(service, model, "m-1", 32, (9, 5))
        return self.send_calls(service, model, "m-2", 12, (5, 0))

    def build_application(self, *, token=None, loopback=True, sections=()):
        options = {"is_ready": lambda: True, "token": token, "loopback": loopback}
        return AdminServer(self.monitor, self.registry, **options).build_application(sections)

    @asynccontextmanager
    async def open_client(self, **options):
        async with TestClient(TestServer(self.build_application(**options))) as client:
            yield client

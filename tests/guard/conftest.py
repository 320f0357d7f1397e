import pytest

from modeltap.guard import Guard
from tests.support.judge import ScriptedJudge


@pytest.fixture
def judge():
    with ScriptedJudge() as scripted:
        yield scripted


@pytest.fixture
async def guard(judge):
    async with Guard(judge.build_settings()) as opened:
        yield opened

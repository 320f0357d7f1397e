"""With a full disk or corrupt state, calls are relayed, errors are logged and no data is lost."""

import asyncio
import resource
import shutil
import sqlite3
import subprocess
import tempfile
import time
from collections.abc import Callable, Generator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from e2e.components import check_condition
from e2e.soak.calls import build_repointed_calls
from e2e.soak.harness import Harness, ModeltapProcess, wait_until

FAILURE_METRIC = "modeltap_checkpoint_failures_total"


class Disk:
    """A small tmpfs, or RLIMIT_FSIZE where mounting is not permitted."""

    def __init__(self, path: Path, mounted: bool) -> None:
        self.path, self.mounted = path, mounted
        self._max_file_bytes, self._pid = resource.RLIM_INFINITY, 0

    def attach_process(self, pid: int) -> None:
        self._pid = pid
        self._limit_files(self._max_file_bytes)

    def fill_space(self) -> None:
        if not self.mounted:
            return self._limit_files(0)
        with suppress(OSError), (self.path / "ballast").open("ab", buffering=0) as filler:
            while True:
                filler.write(bytes(4096))

    def free_space(self) -> None:
        (self.path / "ballast").unlink(missing_ok=True)
        self._limit_files(resource.RLIM_INFINITY)

    def _limit_files(self, size: int) -> None:
        self._max_file_bytes = size
        if self._pid:
            with suppress(ProcessLookupError):
                resource.prlimit(self._pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


@contextmanager
def create_small_disk() -> Generator[Disk]:
    with tempfile.TemporaryDirectory() as path:
        mount = ["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", path]
        mounted = subprocess.run(mount, capture_output=True).returncode == 0
        print(f"      the disk is {'a tmpfs' if mounted else 'a limit on the size of files'}")
        try:
            yield Disk(Path(path), mounted)
        finally:
            if mounted:
                subprocess.run(["umount", path], check=True)


async def run(harness: Harness) -> None:
    await _check_full_disk(harness)
    await _check_corrupt_state(harness)


async def _check_full_disk(harness: Harness) -> None:
    disk = harness.stack.enter_context(create_small_disk())
    sidecar = harness.create_standalone_sidecar("full", MODELTAP_STATE_DIR=str(disk.path / "state"))
    sidecar.on_spawn, models = disk.attach_process, set[str]()

    async def check_recovery(phase: str) -> None:
        await _raise_finding(harness, sidecar, phase)
        models.add(phase)
        await sidecar.wait_for_metric(FAILURE_METRIC, 1)
        check_condition(
            "state is not being saved" in sidecar.log.read_text(),
            f"disk full {phase}: relays, and logs the error",
        )
        disk.free_space()
        freed = time.time()

        async def is_written() -> bool:
            return any(file.stat().st_mtime > freed for file in disk.path.glob("state/*"))

        await wait_until("the checkpoint retry", is_written)
        await asyncio.sleep(3)  # let the checkpoint finish
        await sidecar.kill_process()
        sidecar.log.unlink()
        await sidecar.start()
        check_condition(
            await _get_finding_models(sidecar) == models,
            "once space is free, every finding is saved",
        )

    disk.fill_space()
    await sidecar.start()
    await check_recovery("at the first start")
    disk.fill_space()
    await check_recovery("while running")
    await sidecar.stop()
    disk.fill_space()
    await sidecar.start()
    check_condition(
        await _get_finding_models(sidecar) == models, "a start on a full disk restores the findings"
    )
    await check_recovery("at a restart")

    await sidecar.kill_process()
    disk.fill_space()
    await sidecar.start()
    await _raise_finding(harness, sidecar, "never saved")
    check_condition(await sidecar.stop() == 0, "it starts after a crash, and stops, on a full disk")
    disk.free_space()
    await sidecar.start()
    check_condition(await _get_finding_models(sidecar) >= models, "no saved finding is lost")
    await sidecar.stop()


async def _check_corrupt_state(harness: Harness) -> None:
    sidecar, directory = harness.create_standalone_sidecar("damaged"), harness.directory / "damaged"
    await sidecar.start()
    for model in "one", "two":
        await _raise_finding(harness, sidecar, model)
    await sidecar.stop()
    file = directory / "modeltap.db"
    valid_content = file.read_bytes()
    half, noise = len(valid_content) // 2, harness.random.randbytes(len(valid_content))

    async def start_with_state(
        content: bytes, change: Callable[[], object] = lambda: None
    ) -> set[str]:
        shutil.rmtree(directory)
        directory.mkdir()
        sidecar.log.unlink()
        file.write_bytes(content)
        change()
        await sidecar.start()
        await _raise_finding(harness, sidecar, "afterwards")
        models = await _get_finding_models(sidecar)
        await sidecar.stop()
        return models

    for name, content in {
        "noise": noise,
        "a truncated file": valid_content[:half],
        "a wiped header": bytes(100) + valid_content[100:],
        "noise in its second half": valid_content[:half] + noise[half:],
    }.items():
        await start_with_state(content)
        backups = [path.read_bytes() for path in directory.glob("damaged-*-modeltap.db")]
        check_condition(
            "is damaged" in sidecar.log.read_text() and backups == [content],
            f"{name}: relays, detects, logs the error and preserves the file",
        )

    def execute_sql(statement: str) -> list:
        with closing(sqlite3.connect(file)) as db, db:
            return db.execute(statement).fetchall()

    corrupting_sql = "UPDATE findings SET finding = x'c0ffee' WHERE rowid = 1"
    models = await start_with_state(valid_content, lambda: execute_sql(corrupting_sql))
    check_condition(
        "two" in models
        and "unreadable records" in sidecar.log.read_text()
        and execute_sql("SELECT * FROM unreadable") == [(b"\xc0\xff\xee",)],
        "one corrupt record: loads the others, logs the error and quarantines it",
    )


async def _raise_finding(harness: Harness, sidecar: ModeltapProcess, model: str) -> None:
    async def is_raised() -> bool:
        return model in await _get_finding_models(sidecar)

    await harness.send_calls(sidecar, build_repointed_calls(model))
    await wait_until(f"a finding on {model}", is_raised)


async def _get_finding_models(sidecar: ModeltapProcess) -> set[str]:
    return {finding["model"] for finding in await sidecar.get_findings()}

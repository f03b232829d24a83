"""The WAL archive: what it costs, what a crash loses, and how fast it is replayed."""

import contextlib
import os
import random
import re
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from itertools import pairwise
from pathlib import Path

import delay
import server
from contenders import S5CMD, remove
from measure import race, shell, target
from physical import SOURCE_PORT, Source

MIB = 1 << 20
WRITTEN = "SELECT pg_current_wal_lsn() - '0/0'"
BUSY_SECONDS = 60
# The server writes some WAL of its own after the last commit, and the heartbeats begin close together.
SETTLING_SECONDS = 45
IDLE_SECONDS = 60
CRASHES = int(os.environ.get("CRASHES", "100"))
CRASHES_AT_ONCE = 3
FIRST_CRASH_PORT = 5500
COMMITS = r"""
    CREATE PROCEDURE commit_for_ever() LANGUAGE plpgsql AS $$ BEGIN LOOP
        INSERT INTO commits VALUES (clock_timestamp()); COMMIT; PERFORM pg_sleep(0.01);
    END LOOP; END $$;
    CREATE TABLE commits (at timestamptz);"""


def wait_until(what: str, is_so: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 300
    while not is_so():
        if time.monotonic() > deadline:
            raise TimeoutError(what)
        time.sleep(0.05)


def number(port: int, query: str) -> float:
    return float(server.sql(server.url("postgres", port), query))


def wait_for_the_archive(source: Source) -> None:
    """An object's name says up to when the WAL is complete."""
    url = server.url("postgres", source.port)
    now = server.sql(url, "SELECT to_char(now() AT TIME ZONE 'UTC', 'YYYYMMDD\"T\"HH24MISS.US')")
    server.sql(url, "SELECT pg_logical_emit_message(true, 'bench', '')")
    listing = f"{S5CMD.replace('error', 'info')} ls '{source.prefix}/*' || true"
    wait_until("the archive", lambda: any(until > now for until in re.findall(r"-(\d{8}T[\d.]+)Z-\w{64}", shell(listing))))


@contextlib.contextmanager
def archiving(source: Source, endpoint: str = "", flags: str = "") -> Iterator["subprocess.Popen[bytes]"]:
    environment = os.environ | ({"AWS_ENDPOINT_URL": endpoint} if endpoint else {})
    command = ["pg-executor", "archive", "--from", server.url("postgres", source.port), "--to", source.prefix]
    command += flags.split()
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as archiver:
        try:
            wait_for_the_archive(source)
            yield archiver
        finally:
            archiver.kill()


def replay(_: Path) -> None:
    with server.running(SOURCE_PORT) as scratch:
        source = Source(scratch, SOURCE_PORT)
        server.create("shop", "")
        shell(source.backup_command())
        with archiving(source):
            start = number(SOURCE_PORT, WRITTEN)
            server.sql("shop", f"\\set scale 1\n\\i {server.DATABASES}/shop.sql")
            while (wal_bytes := number(SOURCE_PORT, WRITTEN) - start) < 1024 * MIB:
                server.sql("shop", "UPDATE orders SET risk = risk WHERE id % 20 = 0")
            wait_for_the_archive(source)
        server.sql("shop", "CHECKPOINT")
        distant = delay.start((server.NODE, 9000), 0.05)
        entries = [source.usable("50 ms to S3", distant), source.usable("No delay")]
        delayed, near = race(f"Download and replay of {wal_bytes / MIB:.0f} MiB of WAL", entries)
        target("Time with 50 ms to S3, of that without", delayed.wall / near.wall, 1.25)
        remove(source.prefix)


def archiver(_: Path) -> None:
    with server.running(SOURCE_PORT) as scratch:
        source = Source(scratch, SOURCE_PORT)
        shell("pgbench -q -i -s 20 postgres")
        with archiving(source, delay.start((server.NODE, 9000), 0)) as process:
            start, requests_before = number(SOURCE_PORT, WRITTEN), len(delay.REQUESTS)
            shell(f"pgbench -c 8 -T {BUSY_SECONDS} postgres")
            wal_bytes = number(SOURCE_PORT, WRITTEN) - start
            lags = lags_of(delay.REQUESTS[requests_before:])
            wait_for_the_archive(source)
            time.sleep(SETTLING_SECONDS)
            requests_before = len(delay.REQUESTS)
            time.sleep(IDLE_SECONDS)
            idle_requests = len(delay.REQUESTS) - requests_before
            status = Path(f"/proc/{process.pid}/status").read_text()
        print(f"\n### Archiving under pgbench, with {wal_bytes / MIB / BUSY_SECONDS:.1f} MiB of WAL a second")
        first, second = lags[: len(lags) // 2], lags[len(lags) // 2 :]
        print(f"\nLag in seconds: median {statistics.median(lags):.1f}, greatest in the first half {max(first):.1f}")
        target("Greatest lag in the second half, in seconds", max(second), 3)
        target("Peak MiB", int(re.findall(r"VmHWM:\s+(\d+)", status)[0]) / 1024, 64)
        target("Requests in an idle minute", idle_requests, 3)
        remove(source.prefix)


def lags_of(requests: list[tuple[float, bytes]]) -> list[float]:
    """An object's name says up to when the WAL is complete. It is stored by the time that the next one is sent."""
    uploads = []
    for sent_at, head in requests:
        if name := re.match(rb"PUT \S*-(\d{8}T[\d.]+Z)-", head):
            complete_until = datetime.strptime(name[1].decode(), "%Y%m%dT%H%M%S.%f%z")
            uploads.append((sent_at, complete_until.timestamp()))
    return [next_sent_at - complete_until for (_, complete_until), (next_sent_at, _) in pairwise(uploads)]


def crash(_: Path) -> None:
    with server.scratch_folder() as template:
        server.initialize(template / "data")
        with ThreadPoolExecutor(CRASHES_AT_ONCE) as pool:
            losses = sorted(pool.map(lambda seed: seconds_lost(template / "data", seed), range(CRASHES)))
    print(f"\n### The server and the archiver die at once, {CRASHES} times")
    print(f"\nSeconds of commits lost: median {statistics.median(losses):.2f}, greatest {losses[-1]:.2f}")
    target("Seconds in 99 of 100 tries", losses[(CRASHES * 99 - 1) // 100], 2)


def seconds_lost(template: Path, seed: int) -> float:
    port = FIRST_CRASH_PORT + seed
    last_commit = "SELECT extract(epoch FROM max(at)) FROM commits"
    with server.scratch_folder() as scratch:
        source, data = Source(scratch, port), scratch / "data"
        shell(f"cp -a {template} {data}; {server.start_command(data, port)}")
        url = server.url("postgres", port)
        server.sql(url, COMMITS)
        shell(f"pg-executor backup --physical --from {url} --to {source.prefix}")
        writing = ["psql", "-Xc", "CALL commit_for_ever()", url]
        with archiving(source) as archiver, subprocess.Popen(writing, stderr=subprocess.DEVNULL):
            time.sleep(random.Random(seed).uniform(2.5, 4))
            died_at = time.time()
            archiver.kill()
            server.stop(data)
        shell(f"{source.recover_command()}; {server.start_command(source.copy, port)}")
        lost = died_at - number(port, last_commit)
        source.clear_copy()
        remove(source.prefix)
    return lost

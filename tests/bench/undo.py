"""One table as of a moment, an undo, and what the index of events costs."""

import json
import os
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

import delay
import server
from archive import BUSY_SECONDS, archiving, wait_for_the_archive
from contenders import remove, size
from measure import ROUNDS, Contender, race, shell, target
from physical import SOURCE_PORT, Source, shops_at_two_scales

SMALL_TABLE = "CREATE TABLE small AS SELECT i AS id, md5(i::text) AS body FROM generate_series(1, 16000) i"
AS_IN_A_JOB = "MALLOC_MMAP_THRESHOLD_=1048576"
CONTENT = "SELECT sum(hashtext(t::text)) FROM {} t"


def with_a_throwaway_server(source: Source, command: str) -> str:
    where = f"--from {source.prefix} --to {server.url('shop', source.port)} --scratch {source.scratch}"
    return f"cd /; {AS_IN_A_JOB} exec {server.UNPRIVILEGED} pg-executor {command} --jobs 2 {where}"


def table_as_of_now(name: str, source: Source, endpoint: str = "$AWS_ENDPOINT_URL") -> Contender:
    shop = server.url("shop", source.port)

    def check(_: str) -> None:
        if server.sql(shop, CONTENT.format("small")) != server.sql(shop, CONTENT.format("copy")):
            sys.exit("the copy differs from its table")

    restore = with_a_throwaway_server(source, "restore --at latest --table small --into copy")
    return Contender(name, f"export AWS_ENDPOINT_URL={endpoint}; {restore}", check, lambda _: server.sql(shop, "DROP TABLE copy"))


def archive_a_small_table(source: Source) -> None:
    shop = server.url("shop", source.port)
    server.sql(shop, SMALL_TABLE)
    with archiving(source):
        shell(source.backup_command())
        server.sql(shop, "UPDATE small SET body = 'changed' WHERE id <= 100")
        wait_for_the_archive(source)


def as_of(_: Path) -> None:
    with shops_at_two_scales() as (small, large):
        compare_tables_as_of(small, large)


def compare_tables_as_of(small: Source, large: Source) -> None:
    for source in (small, large):
        archive_a_small_table(source)
    ten, one = race("A table of 1 MB as of a moment", [table_as_of_now("Scale 10", large), table_as_of_now("Scale 1", small)])
    target("Time, of that at scale 1", ten.wall / one.wall, 2)

    counted = table_as_of_now("", large, delay.start((server.NODE, 9000), 0))
    bytes_before = delay.answered_bytes()
    counted.clear(shell(counted.command))
    downloaded = delay.answered_bytes() - bytes_before
    print(f"\nIt downloads {downloaded / 1e6:.1f} MB")
    target("Percent of the base backup", 100 * downloaded / size(f"{large.prefix}/_physical/*/base"), 5)
    for source in (small, large):
        remove(source.prefix)


def undo(_: Path) -> None:
    with server.running(SOURCE_PORT) as scratch:
        source = Source(scratch, SOURCE_PORT)
        server.create_shop("shop", 1)
        expected = server.sql("shop", CONTENT.format("orders"))
        rounds = []
        with archiving(source):
            for _round in range(ROUNDS):
                server.sql("shop", "VACUUM orders; CHECKPOINT")
                shell(source.backup_command())
                start = time.monotonic()
                server.sql("shop", "UPDATE orders SET total = 0")
                update_seconds = time.monotonic() - start
                wait_for_the_archive(source)
                rounds.append((update_seconds, *undo_the_newest_event(source)))
                if server.sql("shop", CONTENT.format("orders")) != expected:
                    sys.exit("the undo has left other rows")
        remove(source.prefix)

    update, recovery, rest, memory = map(statistics.median, zip(*rounds, strict=True))
    print(f"\n### Undo of an update of a million rows\n\nSeconds: update {update:.2f}, recovery {recovery:.2f}, rest {rest:.2f}")
    target("Time after the recovery, of the update's", rest / update, 3)
    target("Peak MiB", memory, 128)


def undo_the_newest_event(source: Source) -> tuple[float, float, float]:
    """Gives the seconds up to the end of the recovery, the seconds after it, and the executor's own peak MiB."""
    event = json.loads(shell(f"pg-executor history --from {source.prefix}"))["events"][0]["id"]
    command = ["bash", "-c", with_a_throwaway_server(source, f"undo {event}")]
    log = source.scratch / "undo.log"
    start = recovered_at = time.monotonic()
    peak, starts_seen = 0, 0
    with log.open("w") as errors, subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=errors) as process:
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text()
            peak = max([peak, *map(int, re.findall(r"VmHWM:\s+(\d+)", status))])
            if (starts := log.read_text().count("starting the recovered server")) > starts_seen:
                recovered_at, starts_seen = time.monotonic(), starts
            time.sleep(0.02)
    if process.returncode:
        sys.exit(log.read_text())
    return recovered_at - start, time.monotonic() - recovered_at, peak / 1024


def cpu_seconds(process: "subprocess.Popen[bytes]") -> float:
    user, system = Path(f"/proc/{process.pid}/stat").read_text().split()[13:15]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def index(_: Path) -> None:
    """Two archivers store the same WAL at the same time."""
    with server.running(SOURCE_PORT) as scratch:
        shell("pgbench -q -i -s 20 postgres")
        source, twin = Source(scratch, SOURCE_PORT), Source(scratch, SOURCE_PORT, "-twin")
        with archiving(source) as with_index, archiving(twin, flags="--no-index") as without:
            before = [cpu_seconds(with_index), cpu_seconds(without)]
            shell(f"pgbench -c 8 -T {BUSY_SECONDS} postgres")
            ours, plain = cpu_seconds(with_index) - before[0], cpu_seconds(without) - before[1]
        print(f"\n### The index of events under pgbench\n\nThe archiver's CPU seconds: {ours:.2f} with it, {plain:.2f} without")
        target("Percent added", 100 * (ours / plain - 1), 25)
        for one in (source, twin):
            remove(one.prefix)

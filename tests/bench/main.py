"""The benchmarks. Name some to run only those; docs/performance.md has the method."""

import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import delay
import server
from archive import archiver, crash, replay
from contenders import Contenders, compare, folder_of, remove
from crowd import crowd, set_up
from failover import failover
from measure import Contender, race, shell, target
from nodes import major_upgrade, nodes
from physical import base, base_scale
from teams import policy, second_copy
from undo import as_of, index, undo

SOME_CHANGES = """
    INSERT INTO events SELECT id + 3000000, session, customer_id, at, kind, detail FROM events WHERE id <= 30000;
    INSERT INTO orders SELECT id + 1000000, customer_id, state, total, risk, placed_at FROM orders WHERE id <= 10000;
    UPDATE orders SET state = 'shipped' WHERE id > 990000;
    UPDATE customers SET country = 'FR' WHERE id % 100 = 0;"""
CHANGES_EVERYWHERE = "".join(
    f"UPDATE {table} SET id = id WHERE id % {step} = 0;"
    for table, step in [("events", 5000), ("orders", 5000), ("customers", 5000), ("attachments", 20)]
)
MANY_TABLES = r"""
    SELECT format('CREATE TABLE t%s (id int PRIMARY KEY, v text)', i),
           format('INSERT INTO t%s SELECT n, md5(n::text) FROM generate_series(1, 100) n', i)
    FROM generate_series(1, 5000) i \gexec
    VACUUM ANALYZE;"""
PARTITIONS = r"""
    CREATE TABLE log (id int PRIMARY KEY, line text) PARTITION BY LIST (id);
    CREATE INDEX ON log (line);
    SELECT format('CREATE TABLE log_%s PARTITION OF log FOR VALUES IN (%1$s)', n) FROM generate_series(1, 2000) n \gexec
    INSERT INTO log SELECT n, 'x' FROM generate_series(1, 20) n;"""
# With this table a database is not empty, so a restore adds to it in one transaction.
IN_USE = "CREATE TABLE in_use AS SELECT 1 AS n;"
SHOP_RULES = Path(__file__).parent.parent / "databases/shop.mask.yaml"
MASKED_SHOP = """
    SELECT (SELECT count(DISTINCT email) FROM customers WHERE email LIKE '{email}'), (SELECT sum(total) FROM orders),
           count(DISTINCT session), sum((detail->>'ms')::int) FROM events WHERE detail->>'agent' LIKE '{agent}'"""


def shop(scratch: Path) -> Contenders:
    if not server.sql("postgres", "SELECT 1 FROM pg_database WHERE datname = 'shop'"):
        server.create_shop("shop", 1)
    return Contenders("shop", scratch)


def backup(scratch: Path) -> None:
    of = shop(scratch)
    distant = delay.start((server.NODE, 9000), 0.05)
    entries = [of.our_backup("kubectl pg"), of.directory_backup(), of.pipe_backup(), of.floor()]
    entries.append(of.our_backup("kubectl pg, 50 ms to S3", endpoint=distant))
    ours, directory, pipe, _, delayed = race("Full backup", entries)
    target("Time, of the directory dump's", ours.wall / directory.wall, 0.80)
    target("Time, of the pipe's", ours.wall / pipe.wall, 0.30)
    target("Size, of the directory dump's", of.sizes[entries[0].name] / of.sizes[entries[1].name], 1.05)
    target("Time with 50 ms to S3, of that without", delayed.wall / ours.wall, 1.25)


def restores(title: str, of: Contenders, distant: str = "") -> list[float]:
    source, peer = folder_of(shell(of.backup_command())), of.directory_backup()
    shell(f"{peer.command}; rm -r {of.dump}")
    entries = [of.restoring("kubectl pg", of.restore_command(source)), of.directory_restore()]
    if distant:
        entries.append(of.restoring("kubectl pg, 50 ms to S3", f"AWS_ENDPOINT_URL={distant} {entries[0].command}"))
    figures = race(title, entries)
    peer.clear("")
    remove(source)
    return [row.wall for row in figures]


def restore(scratch: Path) -> None:
    ours, peer, delayed = restores("Restore", shop(scratch), delay.start((server.NODE, 9000), 0.05))
    target("Time, of the peer's", ours / peer, 0.78)
    target("Time with 50 ms to S3, of that without", delayed / ours, 1.25)


def masked(scratch: Path) -> None:
    of = shop(scratch)
    source = folder_of(shell(of.backup_command()))
    key = scratch / "mask.key"
    key.write_text("a key for the benchmark")

    def check(_: str) -> None:
        expected = server.sql("shop", MASKED_SHOP.format(email="%@example.%", agent="%/1%"))
        found = server.sql("copy", MASKED_SHOP.format(email="%@mask.invalid", agent="Browser/1.0"))
        if found != expected:
            sys.exit(f"the masked shop has {found}, and not {expected}")

    plain = of.restoring("kubectl pg, not masked", of.restore_command(source))
    command = f"{plain.command} --mask {SHOP_RULES} --mask-key {key}"
    ours, without = race("Masked restore", [replace(plain, name="kubectl pg, masked", command=command, check=check), plain])
    target("Time, of the plain restore's", ours.wall / without.wall, 1.25)
    target("Peak MiB", ours.memory, 128)
    remove(source)


def incremental(scratch: Path) -> None:
    of = shop(scratch)
    shell(of.backup_command("--incremental"))
    ours = of.our_backup("kubectl pg, incremental", "--incremental")
    server.sql("shop", f"{SOME_CHANGES} CHECKPOINT")
    some, peer = race("Incremental, after a day's changes", [ours, of.directory_backup()])
    target("Time, of the directory dump's", some.wall / peer.wall, 0.35)
    server.sql("shop", f"{CHANGES_EVERYWHERE} CHECKPOINT")
    everything, full = race("Incremental, with every range changed", [ours, of.our_backup("kubectl pg, full")])
    target("Time, of our full backup's", everything.wall / full.wall, 1.15)
    server.drop("shop")


def tables(scratch: Path) -> None:
    server.create("many", MANY_TABLES)
    of = Contenders("many", scratch)
    ours, peer = race("Backup of 5,000 tables", [of.our_backup("kubectl pg"), of.directory_backup()])
    target("Time, of the directory dump's", ours.wall / peer.wall, 0.90)
    restored, by_peer = restores("Restore of 5,000 tables", of)
    target("Time, of the peer's", restored / by_peer, 1)
    server.drop("many")


def partitions(scratch: Path) -> None:
    server.create("parted", IN_USE + PARTITIONS)
    of = Contenders("parted", scratch)
    source = folder_of(shell(of.backup_command()))
    restore_whole = of.restore_command(source)
    # The two take turns, so each prepares the database `copy` for the other.
    server.create("copy", IN_USE)
    into_live = of.restoring("`--table` into a live database", f"{restore_whole} --table log")
    into_new = replace(of.restoring("The whole database", restore_whole), clear=lambda _: server.create("copy", IN_USE))
    live, whole = race("Restore of a table of 2,000 partitions", [into_live, into_new])
    target("Time, of the whole restore's", live.wall / whole.wall, 1.5)
    server.drop("copy")
    server.drop("parted")
    remove(source)


def scale(scratch: Path) -> None:
    small, large = shop(scratch), Contenders("large", scratch)
    server.create_shop("large", 10)
    ten, one = race("Backup at scale 10", [large.our_backup("Scale 10"), small.our_backup("Scale 1")])
    target("Time, of that at scale 1", ten.wall / one.wall, 11)
    target("Peak MiB", max(ten.memory, one.memory), 128)
    server.drop("large")


def copy(scratch: Path) -> None:
    second_copy(shop(scratch))


def prompt(scratch: Path) -> None:
    there = set_up("prompt")

    def check(_: str) -> None:
        compare("tiny", f"kubectl pg {there} restore create --backup latest --database copy")

    bare_job = "job=j$RANDOM$RANDOM; kubectl create job $job --image localhost/kubectl-pg:dev -- true"
    floor = Contender("The floor: a Job that runs `true`", f"{bare_job}; kubectl wait --for=condition=Complete job/$job")
    ours, _ = race("A tiny database, prompt to prompt", [Contender("kubectl pg", f"kubectl pg {there} backup create", check), floor], 7)
    target("Seconds", ours.wall, 3)


LOGICAL = (backup, restore, masked, copy, incremental, tables, partitions, scale)
PHYSICAL = (base, base_scale, replay, archiver, crash, as_of, undo, index)
ON_KUBERNETES = (prompt, failover, nodes, major_upgrade, policy, crowd)
BENCHMARKS: dict[str, Callable[[Path], None]] = {f.__name__: f for f in (*LOGICAL, *PHYSICAL, *ON_KUBERNETES)}

if __name__ == "__main__":
    chosen = sys.argv[1:] or list(BENCHMARKS)
    if unknown := set(chosen) - set(BENCHMARKS):
        sys.exit(f"there is no benchmark {', '.join(unknown)}: choose from {', '.join(BENCHMARKS)}")
    with server.running() as folder:
        for word in chosen:
            BENCHMARKS[word](folder)

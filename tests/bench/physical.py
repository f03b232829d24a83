"""Base backups and their recovery, beside Barman Cloud. Each has a server of its own, since it copies all of it."""

import contextlib
import shutil
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import server
from contenders import BUCKET, Contenders, folder_of, remove
from measure import Contender, race, shell, target

SOURCE_PORT = 5433
COPY_PORT = 5434
LARGE_PORT = 5435
ROW_COUNTS = r"SELECT 'SELECT count(*) FROM ' || relid::regclass FROM pg_stat_user_tables ORDER BY 1 \gexec"
BARMAN = f'--endpoint-url "$AWS_ENDPOINT_URL" {BUCKET}/barman shop'


@dataclass(frozen=True)
class Source:
    """A server with the database `shop`, and the folder that it is recovered into."""

    scratch: Path
    port: int
    suffix: str = ""

    @property
    def copy(self) -> Path:
        return self.scratch / "copy"

    @property
    def prefix(self) -> str:
        return f"{BUCKET}/physical-{self.port}{self.suffix}"

    def backup_command(self) -> str:
        return f"pg-executor backup --physical --jobs 2 --from {server.url('shop', self.port)} --to {self.prefix}"

    def recover_command(self) -> str:
        return f"pg-executor recover --jobs 2 --from {self.prefix} --to {self.copy}"

    def start_command(self) -> str:
        return server.start_command(self.copy, COPY_PORT)

    def require_same_copy(self) -> None:
        shell(f"python3 {server.DATABASES}/same {server.url('shop', self.port)} {server.url('shop', COPY_PORT)}")

    def start_and_compare(self, _: str = "") -> None:
        shell(self.start_command())
        self.require_same_copy()

    def start_and_count(self, _: str) -> None:
        """For a server whose rows would take minutes to compare."""
        shell(self.start_command())
        counts = {server.sql(server.url("shop", port), ROW_COUNTS) for port in (self.port, COPY_PORT)}
        if len(counts) != 1:
            sys.exit(f"the copy has other rows than its source: {counts}")

    def clear_copy(self, _: str = "") -> None:
        if (self.copy / "postmaster.pid").exists():
            server.stop(self.copy)
        shutil.rmtree(self.copy)

    def our_backup(self, name: str) -> Contender:
        def check(_: str) -> None:
            shell(self.recover_command())
            self.start_and_compare()
            self.clear_copy()

        return Contender(name, self.backup_command(), check, lambda _: remove(self.prefix))

    def our_recovery(self, name: str) -> Contender:
        return Contender(name, self.recover_command(), self.start_and_compare, self.clear_copy)

    def usable(self, name: str, endpoint: str = "$AWS_ENDPOINT_URL") -> Contender:
        command = f"AWS_ENDPOINT_URL={endpoint} {self.recover_command()}; {self.start_command()}"
        return Contender(name, command, lambda _: self.require_same_copy(), self.clear_copy)

    def barman_backup(self) -> Contender:
        def check(_: str) -> None:
            recovery = self.barman_recovery()
            recovery.check(shell(recovery.command))
            self.clear_copy()

        command = f"barman-cloud-backup -J 2 --snappy --immediate-checkpoint -p {self.port} {BARMAN}"
        return Contender("`barman-cloud-backup -J 2 --snappy`", command, check, lambda _: remove(f"{BUCKET}/barman"))

    def barman_recovery(self) -> Contender:
        def check(_: str) -> None:
            # Its backups have no WAL.
            shell(f"cp {self.scratch}/data/pg_wal/0* {self.copy}/pg_wal; chmod 700 {self.copy}")
            self.start_and_compare()

        command = f"barman-cloud-restore {BARMAN} latest {self.copy}; sync -f {self.copy}"
        return Contender("`barman-cloud-restore`, sync", command, check, self.clear_copy)


def base(_: Path) -> None:
    with server.running(SOURCE_PORT) as scratch:
        server.create_shop("shop", 1)
        source = Source(scratch, SOURCE_PORT)
        ours, barman = race("Base backup", [source.our_backup("kubectl pg"), source.barman_backup()])
        target("Time, of Barman's", ours.wall / barman.wall, 0.70)

        shell(source.backup_command())
        shell(source.barman_backup().command)
        ours, barman = race("Its restore to a folder", [source.our_recovery("kubectl pg"), source.barman_recovery()])
        target("Time, of Barman's", ours.wall / barman.wall, 0.70)

        of = Contenders("shop", scratch)
        dump = folder_of(shell(of.backup_command()))
        entries = [source.usable("Recovery and start"), of.restoring("Our logical restore", of.restore_command(dump))]
        recovered, restored = race("Time to a usable database", entries)
        target("Time, of the logical restore's", recovered.wall / restored.wall, 0.35)
        for prefix in (source.prefix, f"{BUCKET}/barman", dump):
            remove(prefix)


@contextlib.contextmanager
def shops_at_two_scales() -> Iterator[tuple[Source, Source]]:
    """Scale 1 and scale 10, each on a server of its own."""
    with server.running(SOURCE_PORT) as small_scratch:
        server.create_shop("shop", 1)
        with server.running(LARGE_PORT) as large_scratch:
            server.create_shop("shop", 10)
            yield Source(small_scratch, SOURCE_PORT), Source(large_scratch, LARGE_PORT)


def base_scale(_: Path) -> None:
    with shops_at_two_scales() as (small, large):
        # The recoveries below check such a backup.
        backups = [
            Contender("Scale 10", large.backup_command(), clear=lambda _: remove(large.prefix)),
            Contender("Scale 1", small.backup_command(), clear=lambda _: remove(small.prefix)),
        ]
        compare_scales("Base backup at scale 10", backups)
        for backup in backups:
            shell(backup.command)
        large_recovery = replace(large.our_recovery("Scale 10"), check=large.start_and_count)
        compare_scales("Its restore to a folder", [large_recovery, small.our_recovery("Scale 1")])
        for source in (small, large):
            remove(source.prefix)


def compare_scales(title: str, contenders: list[Contender]) -> None:
    ten, one = race(title, contenders)
    target("Time, of that at scale 1", ten.wall / one.wall, 11)
    target("Peak MiB", max(ten.memory, one.memory), 128)

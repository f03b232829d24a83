"""The PostgreSQL 18 that all contenders use, and the databases in it."""

import contextlib
import os
import shlex
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from measure import shell

NODE = "10.244.0.1"
DATABASES = Path(__file__).parent.parent / "databases"
# Autovacuum is off so that it does not run into the next contender's turn.
SETTINGS = "-c shared_buffers=1GB -c max_wal_size=8GB -c autovacuum=off -c max_locks_per_transaction=256"


@contextlib.contextmanager
def running() -> Iterator[Path]:
    """Gives a scratch folder on the server's disk."""
    folder = Path(tempfile.mkdtemp(dir="/var/tmp"))
    shutil.chown(folder, 65534)
    unprivileged = f"cd /; PGDATA={folder}/data setpriv --reuid 65534 --regid 65534 --clear-groups"
    os.environ.update(PGHOST=NODE, PGPORT="5432", PGUSER="postgres")
    shell(f"{unprivileged} initdb --locale=C.UTF-8 -U postgres")
    (folder / "data/pg_hba.conf").write_text("host all all all trust\n")
    shell(f"{unprivileged} pg_ctl start -l {folder}/log -o '-h {NODE} -k {folder} {SETTINGS}'")
    try:
        yield folder
    finally:
        shell(f"{unprivileged} pg_ctl stop -m immediate")
        shutil.rmtree(folder)


def url(database: str) -> str:
    return f"postgres://postgres@{NODE}/{database}"


def sql(database: str, script: str) -> str:
    return shell(f"psql -XAtq -v ON_ERROR_STOP=1 {database} <<<{shlex.quote(script)}")


def drop(database: str) -> None:
    sql("postgres", f"DROP DATABASE IF EXISTS {database}; CHECKPOINT")


def create(database: str, script: str) -> None:
    drop(database)
    sql("postgres", f"CREATE DATABASE {database}")
    sql(database, f"{script}\nCHECKPOINT")


def create_shop(database: str, scale: float) -> None:
    create(database, f"\\set scale {scale}\n\\i {DATABASES}/shop.sql")


def require_same(a: str, b: str) -> None:
    shell(f"python3 {DATABASES}/same {url(a)} {url(b)}")

"""PostgreSQL as it is deployed: behind PgBouncer, and with a standby that can take over."""

import os
import socket
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

import polling
from local_cluster import HOST, Postgres

from . import INSTALLED, free_port, require, running


def sql(dsn, statement):
    with psycopg.connect(dsn, autocommit=True) as db:
        cursor = db.execute(statement)
        return cursor.fetchall() if cursor.description else None


wait_until = partial(polling.wait_until, seconds=60, interval=0.02)


@contextmanager
def pgbouncer(dsn):
    """The DSN of a PgBouncer in transaction mode, in front of the database at `dsn`.

    It wipes a server connection after each transaction, so whatever relies on a session fails at
    once, and not only under load.
    """
    home = INSTALLED / "pgbouncer"
    require("PgBouncer", (home / "installed").exists())
    server, port = conninfo_to_dict(dsn), free_port()
    libraries = os.pathsep.join(map(str, home.glob("usr/lib/*-linux-*")))
    with TemporaryDirectory() as folder:
        users, settings = Path(folder, "users"), Path(folder, "pgbouncer.ini")
        users.write_text(f'"{server["user"]}" "{server["password"]}"\n')
        lines = [
            "[databases]",
            f"* = host={server['host']} port={server['port']}",
            "[pgbouncer]",
            f"listen_addr = {HOST}",
            f"listen_port = {port}",
            "unix_socket_dir =",
            "auth_type = scram-sha-256",
            f"auth_file = {users}",
            "pool_mode = transaction",
            "default_pool_size = 3",
            "server_reset_query_always = 1",
            "server_login_retry = 1",
            "user = nobody" if os.geteuid() == 0 else "",  # it does not run as root
        ]
        settings.write_text("\n".join(lines))
        Path(folder).chmod(0o711)
        command = [home / "usr/sbin/pgbouncer", "--quiet", settings]
        with running(command, env={"LD_LIBRARY_PATH": libraries}):
            wait_until(lambda: _listens(port))
            yield make_conninfo(dsn, host=HOST, port=port)


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


class _Standby(Postgres):
    def __init__(self, primary, *settings):
        super().__init__(*settings)
        self._primary = primary

    def creation_command(self):
        source = f"host={HOST} port={self._primary.port} password={self._primary.password}"
        return ["pg_basebackup", "--write-recovery-conf", "--checkpoint=fast", "-d", source]


class Pair:
    """A primary and its streaming standby.

    `dsn` names an address that `fail_over` moves, as a DNS name or a virtual IP address would be
    moved. It is a link to a server's socket. `both_hosts` names the two servers instead.
    """

    def __init__(self, stack: ExitStack):
        self._sockets = Path(stack.enter_context(TemporaryDirectory()))
        self._sockets.chmod(0o777)
        settings = "fsync=off", f"unix_socket_directories={self._sockets}"
        self.primary = stack.enter_context(Postgres(*settings))
        self._old = self.primary.new_database()
        self._standby = stack.enter_context(_Standby(self.primary, *settings))
        self.standby_dsn = make_conninfo(self._old, port=self._standby.port)
        self.dsn = make_conninfo(self._old, host=str(self._sockets), port=1)
        ports = f"{self.primary.port},{self._standby.port}"
        self.both_hosts = make_conninfo(self._old, host=f"{HOST},{HOST}", port=ports)
        self._point_at(self.primary)

    def catch_up(self):
        [(end,)] = sql(self._old, "SELECT pg_current_wal_flush_lsn()")
        replayed = f"SELECT 1 WHERE pg_last_wal_replay_lsn() >= '{end}'"
        wait_until(lambda: sql(self.standby_dsn, replayed))

    def stop_replicating(self):
        self.catch_up()
        _change(self.standby_dsn, "primary_conninfo", "")
        wait_until(lambda: not sql(self.standby_dsn, "SELECT 1 FROM pg_stat_wal_receiver"))

    def demote(self):
        """The primary refuses writes from now on, but keeps its connections."""
        _change(self._old, "default_transaction_read_only", "on")

    def promote(self):
        assert sql(self.standby_dsn, "SELECT pg_promote()") == [(True,)]
        self._point_at(self._standby)

    def fail_over(self):
        self.demote()
        self.catch_up()
        self.promote()

    def _point_at(self, server):
        (link := self._sockets / "link").symlink_to(f".s.PGSQL.{server.port}")
        link.replace(self._sockets / ".s.PGSQL.1")


def _change(dsn, setting, value):
    sql(dsn, f"ALTER SYSTEM SET {setting} = '{value}'")
    sql(dsn, "SELECT pg_reload_conf()")
    wait_until(lambda: sql(dsn, f"SHOW {setting}") == [(value,)])


@contextmanager
def primary_and_standby():
    require("PostgreSQL", (INSTALLED / "postgres/installed").exists())
    with ExitStack() as stack:
        yield Pair(stack)

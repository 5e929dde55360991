"""Accidents that a forked command can be set up to meet."""

import os
import resource
import signal
import sys

from adbc_driver_manager.dbapi import Connection, Cursor

_CHANGES = ("os.mkdir", "os.remove", "os.rename", "os.rmdir", "os.symlink")


def killed(folder, moment, diary):
    """SIGKILL at the numbered moment. A moment is the eve of any change to a file or a table."""
    moments, notes = [], os.open(diary, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)

    def reach(name):
        moments.append(name)
        os.write(notes, f"{name}\n".encode())
        if len(moments) - 1 == moment:
            os.kill(os.getpid(), signal.SIGKILL)

    def on_audit(event, arguments):
        is_write = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if (is_write or event in _CHANGES) and str(folder) in str(arguments):
            reach(f"{event} {arguments[event == 'os.rename']}")

    def around(method):
        def watched(*arguments, **options):
            reach(f"before {method.__name__}")
            method(*arguments, **options)
            reach(f"after {method.__name__}")

        return watched

    sys.addaudithook(on_audit)
    Cursor.adbc_ingest, Connection.commit = around(Cursor.adbc_ingest), around(Connection.commit)


def out_of_space(most_bytes):
    """The kernel refuses to let any file grow past `most_bytes`."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, most_bytes))
    sys.stdout = sys.stderr = open(os.devnull, "w")  # noqa: PTH123, SIM115

"""Python runs this as each process of a sample starts. It keeps it to the test's own servers."""

import os
import sys

HERE = {None, "", "localhost", "127.0.0.1", "::1"}
# The system chooses the ports of the test's servers. A lower one may be the developer's own.
FIRST_CHOSEN_PORT = 32768


def refuse_others(event, arguments):
    if event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0].decode() if isinstance(arguments[0], bytes) else arguments[0]
        if host not in HERE:
            refuse(host)
    elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host, port, *_ = arguments[1]
        if host not in HERE or port < FIRST_CHOSEN_PORT:
            refuse(f"{host}:{port}")


def refuse(address):
    # The sample may catch the error, so the test reads this file too.
    with open(os.environ["REFUSED_HOSTS"], "a") as file:
        print(address, file=file)
    raise PermissionError(f"a sample may not reach {address}")


sys.addaudithook(refuse_others)

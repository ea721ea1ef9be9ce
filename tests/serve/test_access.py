"""Who may call a server, from which site, and with how large a body."""

import socket
import threading
from functools import partial

import httpx
import pytest
from fastapi import FastAPI

from edgewise.compose import RunError, runnable
from edgewise.serve import create_app
from serve.harness import serving

INVOKE = "/graphs/shout/invoke"


def shout(text: str) -> str:
    return text.upper()


def api_with(**settings):
    return create_app({"shout": runnable(shout)}, **settings)


def mounted(api):
    host = FastAPI()
    host.mount("/ai", api)
    return host


def code_of(reply):
    return reply.status_code, reply.json()["error"]["code"]


def by_header(request):
    return request.headers.get("x-user")


async def by_header_async(request):
    return by_header(request)


class ByHeader:
    async def __call__(self, request):
        return by_header(request)


@pytest.mark.parametrize("auth", [by_header, by_header_async, ByHeader(), partial(by_header_async)])
def test_auth_guards_all_but_health_under_a_mount(auth):
    with serving(mounted(api_with(auth=auth))) as url, httpx.Client(base_url=f"{url}/ai") as web:
        assert web.get("/health").status_code == 200
        for path in "/graphs", "/openapi.json", "/v1/models", "/mcp", "/health/", "/x/health":
            assert code_of(web.get(path)) == (401, "UNAUTHORIZED")
        refused = web.post(INVOKE, content=b"{broken")
        assert (refused.status_code, refused.headers["www-authenticate"]) == (401, "Bearer")
        given = web.post(INVOKE, json={"input": "hi"}, headers={"x-user": "a", "host": "a.test"})
        assert given.json()["output"] == "HI"


def test_a_waiting_plain_auth_holds_up_no_other_request():
    entered, released = threading.Event(), threading.Event()

    def auth(request):
        if "x-wait" in request.headers:
            entered.set()
            return "a" if released.wait(10) else None
        released.set()
        return "b"

    with serving(api_with(auth=auth)) as url:
        other = threading.Thread(target=lambda: entered.wait(10) and httpx.get(f"{url}/graphs"))
        other.start()
        assert httpx.get(f"{url}/graphs", headers={"x-wait": "1"}, timeout=20).status_code == 200
        other.join()


def test_only_a_users_id_lets_anyone_in(caplog):
    results = [(None, 401), (False, 401), ("", 401), (True, 500), (7, 500), (object(), 500)]
    results += [(b"a", 500), (["a"], 500), ("a", 200)]
    api = api_with(auth=lambda request: results[int(request.headers["x-case"])][0])
    with serving(api) as url, httpx.Client(base_url=url) as web:
        for case, (_, status) in enumerate(results):
            assert web.get("/graphs", headers={"x-case": str(case)}).status_code == status
    assert "auth returned a value of type bool" in caplog.text


def test_an_exception_in_auth_goes_only_to_the_log(caplog):
    def auth(request):
        raise ValueError("the password is owl")

    with serving(api_with(auth=auth)) as url:
        reply = httpx.get(f"{url}/graphs")
    assert code_of(reply) == (500, "AUTH_FAILED")
    assert "owl" not in reply.text
    assert "the password is owl" in caplog.text


HOSTS_AND_ORIGINS = {
    None: [
        ("localhost:8000", None, None),
        ("[::1]:8000", "http://[::1]:8000", None),
        ("LOCALHOST:8000", "http://localhost:8000", None),
        ("other.test", None, "FOREIGN_HOST"),
        ("other.test", "http://other.test", "FOREIGN_HOST"),
        ("localhost.other.test", None, "FOREIGN_HOST"),
        ("127.0.0.1.other.test", None, "FOREIGN_HOST"),
        ("other.test@localhost", None, "FOREIGN_HOST"),
        ("localhost:8000", "null", "FOREIGN_ORIGIN"),
        ("localhost:8000", "", "FOREIGN_ORIGIN"),
        ("localhost:8000", "https://other.test", "FOREIGN_ORIGIN"),
        ("localhost:8000", "http://localhost:3000", "FOREIGN_ORIGIN"),
        ("localhost:8000", "http://localhost", "FOREIGN_ORIGIN"),
    ],
    ("App.test", "localhost:3000"): [
        ("app.test:8000", "http://app.test:8000", None),
        ("127.0.0.1:8000", "https://app.test", None),
        ("localhost:8000", "http://localhost:3000", None),
        ("localhost:8000", "http://localhost:3001", "FOREIGN_ORIGIN"),
        ("app.test", "http://app.test:9000", "FOREIGN_ORIGIN"),
        ("sub.app.test", None, "FOREIGN_HOST"),
    ],
    ("*",): [
        ("any.test", "https://any.test", None),
        ("any.test", "https://other.test", "FOREIGN_ORIGIN"),
        ("any.test", "null", "FOREIGN_ORIGIN"),
    ],
}


@pytest.mark.parametrize("allowed", HOSTS_AND_ORIGINS)
def test_foreign_hosts_and_origins_are_refused(allowed):
    with serving(api_with(allowed_hosts=allowed)) as url, httpx.Client(base_url=url) as web:
        for host, origin, code in HOSTS_AND_ORIGINS[allowed]:
            headers = {"host": host} | ({} if origin is None else {"origin": origin})
            reply = web.post(INVOKE, json={"input": "hi"}, headers=headers)
            got = None if reply.is_success else code_of(reply)
            assert got == (code and (403, code)), (host, origin)
        assert web.get("/health", headers={"host": "balancer.test"}).status_code == 200


def test_allowed_hosts_holds_with_auth_too():
    with serving(api_with(auth=lambda _: "a", allowed_hosts=["app.test"])) as url:
        assert httpx.get(f"{url}/graphs", headers={"origin": "https://app.test"}).is_success
        assert httpx.get(f"{url}/graphs", headers={"origin": "https://b.test"}).status_code == 403


@pytest.mark.parametrize(
    "settings",
    [
        {"allowed_hosts": "app.test"},
        {"allowed_hosts": ["https://app.test"]},
        {"allowed_hosts": ["*.app.test"]},
        {"auth": "secret"},
        {"max_body_size": 0},
    ],
)
def test_a_bad_setting_is_refused_at_once(settings):
    with pytest.raises((RunError, TypeError, ValueError), match=next(iter(settings))):
        api_with(**settings)


@pytest.mark.parametrize("is_chunked", [False, True])
def test_a_body_past_the_limit_is_a_413(is_chunked):
    def post(path, size):
        body = b'{"input": "hi"}'.ljust(size)
        content = iter([body[:60], body[60:]]) if is_chunked else body
        return web.post(path, content=content, headers={"content-type": "application/json"})

    api = mounted(api_with(max_body_size=100))
    with serving(api) as url, httpx.Client(base_url=f"{url}/ai") as web:
        assert post(INVOKE, 100).json()["output"] == "HI"
        for path in INVOKE, "/mcp", "/v1/chat/completions", "/graphs/shout/ag-ui":
            assert code_of(post(path, 101)) == (413, "BODY_TOO_LARGE")


@pytest.mark.parametrize(("user", "status"), [(None, b"401"), ("a", b"413")])
def test_a_refusal_does_not_wait_for_the_body(user, status):
    with serving(api_with(auth=lambda _: user, max_body_size=100)) as url:
        address = httpx.URL(url)
        with socket.create_connection((address.host, address.port), timeout=10) as client:
            client.sendall(b"POST /mcp HTTP/1.1\r\nhost: localhost\r\ncontent-length: 101\r\n\r\n")
            assert client.recv(100).split()[1] == status

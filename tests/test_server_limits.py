import asyncio

import pytest

server = pytest.importorskip("gainjax.server")


def create_request(body, is_stalled):
    messages = [{"type": "http.request", "body": body, "more_body": is_stalled}]

    async def receive():
        return messages.pop() if messages else await asyncio.Future()

    return server.Request({"type": "http", "headers": []}, receive)


def test_stalled_uploads_hold_buffer_only_until_timeout(monkeypatch):
    monkeypatch.setattr(server, "BODY_TIMEOUT_SECONDS", 0.01)
    monkeypatch.setattr(server, "MAX_BUFFERED_BYTES", 10)
    reader = server.BodyReader()

    async def upload_concurrently():
        uploads = [reader.read_json(create_request(b"[1, ", is_stalled=True)) for _ in range(3)]
        return await asyncio.gather(*uploads, return_exceptions=True)

    assert [error.status_code for error in asyncio.run(upload_concurrently())] == [408, 408, 503]
    assert asyncio.run(reader.read_json(create_request(b"[1, 2, 3]", is_stalled=False))) == [1, 2, 3]

"""A stand-in for a real `any` server: anyrt's store, with records numbered as that server does it.

- All records of one change, such as a page of an upsert, share a `_ver.id`.
- Ties have no defined order; here they come in reverse.
- A record that was written offline (`late`) sorts before records that were there already.
- The first `unsynced` requests for a file's content get `409 file.not_available`.
- There is no `_addSeq`, and the health reply does not say that this is anyrt.
"""

import asyncio
import itertools
import json
import socket
import threading
from contextlib import aclosing
from operator import eq, ge, gt, le, lt

import httpx2
import uvicorn
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse

from anyrt.protocol.wire import WireError, is_download, is_upload
from anyrt.store import Store
from tests.support.daemon import cli, ok, write_settings

COMPARISONS = {"$eq": eq, "$gt": gt, "$gte": ge, "$lt": lt, "$lte": le}


def _number(version):
    return int(version[1:], 16)


def _version(number):
    return f"v{number:012x}"


class AnyServer:
    def __init__(self, folder):
        self.folder = folder
        write_settings(folder)
        self._socket = socket.create_server(("127.0.0.1", 0))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.store_url = f"http://127.0.0.1:{self._socket.getsockname()[1]}"
        self.store = httpx2.Client(base_url=self.store_url, trust_env=False, timeout=60)
        self._renumbered = {}  # the store's own version to the one that is shown
        self._late = itertools.count()
        self.unsynced = 0
        config = uvicorn.Config(
            self._app, interface="asgi3", lifespan="off", log_config=None, access_log=False
        )
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=asyncio.run, args=[self._serve()])

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self.store.close()
        self._server.should_exit = self._server.force_exit = True
        self._thread.join()

    def cli(self, *args):
        return cli(*args, folder=self.folder)

    def late(self, target, body, *, before):
        """Write a record that sorts just ahead of the record `before`."""
        return ok(self.store.post(target, json=body, headers={"x-before": before["_ver"]["id"]}))

    async def _serve(self):
        self._lock = asyncio.Lock()
        url, key = f"sqlite:///{self.folder}/store.db", self.folder / "key"
        async with Store.open(url, key_file=key, device_id="server", create=True) as self._store:
            await self._server.serve([self._socket])

    async def _app(self, scope, receive, send):
        request = Request(scope, receive)
        target = (scope["raw_path"] + b"?" + scope["query_string"]).decode().rstrip("?")
        parts = target.split("/")[4:]
        if is_upload(request.method, target) or is_download(request.method, target):
            return await (await self._transfer(request, target))(scope, receive, send)
        body = await request.body()
        if parts == ["query", "subscribe"]:
            response = await self._subscribe(target, json.loads(body))
        elif parts == ["query"]:
            status, reply = await self._query(target, json.loads(body))
            response = JSONResponse(reply, status)
        else:
            response = await self._pass_on(request, target, body)
        return await response(scope, receive, send)

    async def _transfer(self, request, target):
        if request.method == "POST":
            mime = request.headers.get("content-type", "")
            reply = await self._store.upload(target, request.stream(), mime=mime)
        elif self.unsynced:
            self.unsynced -= 1
            reply = WireError(409, "file.not_available", "the bytes have not synced").reply()
        else:
            wanted = request.headers.get("range", "")
            reply = await self._store.handle("GET", target, byte_range=wanted)
        if reply.chunks:
            inline = reply.headers["content-disposition"].replace("attachment", "inline", 1)
            headers = reply.headers | {"content-disposition": inline}
            return StreamingResponse(reply.chunks, reply.status, headers)
        return Response(reply.body, reply.status, media_type="application/json")

    async def _pass_on(self, request, target, body):
        async with self._lock:
            reply = await self._store.handle(request.method, target, body)
            if reply.status < 300 and target.endswith(("/upsert", "/modify", "/chat/messages")):
                written = json.loads(reply.body)
                for change in written.get("pages", [written]):
                    self._renumber(change, request.headers.get("x-before"))
        if reply.frames:
            return _stream((frame.event, frame.data.decode()) async for frame in reply.frames)
        if target == "/v1/health":
            health = json.loads(reply.body) | {"version": "0.1.0", "networkId": "N0"}
            del health["capabilities"]
            return JSONResponse(health)
        return Response(reply.body, reply.status, media_type="application/json")

    def _renumber(self, change, before):
        last, shown = _number(change["versionId"]), change["versionId"]
        if before:
            shown = f"{_version(_number(before[:13]) - 1)}~{next(self._late):04}"
        for back in range(len(change["recordIds"]) - len(change.get("rejections", ()))):
            self._renumbered.setdefault(_version(last - back), shown)

    async def _ask(self, target, query):
        reply = await self._store.handle("POST", target, json.dumps(query).encode())
        return reply.status, json.loads(reply.body)

    async def _query(self, target, query):
        async with self._lock:
            keys = query.get("sort") or []
            by_version = "_ver.id" in [key.lstrip("-") for key in keys[:1]]
            asked = {
                k: v for k, v in query.items() if not (by_version and k in ("limit", "offset"))
            }
            if "_ver.id" in json.dumps(query.get("filter")):
                address = {"objectId": query["objectId"], "dataset": query["dataset"]}
                _, every = await self._ask(target, address | {"projection": {"id": 1}})
                versions = {row["id"]: self._shown(row) for row in every.get("records", ())}
                asked["filter"] = _by_ids(query["filter"], versions)
            status, reply = await self._ask(target, asked)
        records = reply.get("records", [])
        for record in records:
            record.pop("_addSeq", None)
            if "_ver" in record:
                record["_ver"]["id"] = self._shown(record)
        if by_version and status == 200:
            records.reverse()
            if keys[1:]:
                records.sort(key=lambda row: row["id"], reverse=keys[1] == "-id")
            records.sort(key=lambda row: row["_ver"]["id"], reverse=keys[0][0] == "-")
            reply["records"] = records[query.get("offset", 0) :][: query.get("limit") or None]
        return status, reply

    def _shown(self, record):
        return self._renumbered.get(record["_ver"]["id"], record["_ver"]["id"])

    async def _subscribe(self, target, query):
        read = target.removesuffix("/subscribe")
        status, first = await self._query(read, query)
        if status != 200:
            return JSONResponse(first, status)
        latest_write = {"objectId": query["objectId"], "dataset": query["dataset"]}
        latest_write |= {"sort": ["-_addSeq"], "limit": 1, "projection": {"_addSeq": 1}}
        if not query.get("limit"):  # then deletions count too
            del latest_write["limit"]
        writes = await self._store.handle("POST", target, json.dumps(latest_write).encode())

        async def frames():
            window = None
            async with aclosing(writes.frames) as wakes:
                async for wake in wakes:
                    if wake.event not in ("snapshot", "changes"):
                        yield wake.event, wake.data.decode()
                        continue
                    _, reply = await self._query(read, query)
                    rows = {row["id"]: row for row in reply.get("records", ())}
                    if window is None:
                        yield "snapshot", json.dumps(reply)
                    elif rows != window:
                        yield "changes", json.dumps([_difference(window, rows)])
                    window = rows

        return _stream(frames())


def _by_ids(conditions, versions):
    """The filter, with each test of `_ver.id` turned into the ids that pass it."""
    clauses = []
    for key, test in conditions.items():
        if key == "_ver.id":
            tests = (test if isinstance(test, dict) else {"$eq": test}).items()
            ids = [
                n for n, v in versions.items() if all(COMPARISONS[op](v, to) for op, to in tests)
            ]
            clauses.append({"id": {"$in": ids}})
        elif key in ("$and", "$or", "$nor"):
            clauses.append({key: [_by_ids(each, versions) for each in test]})
        else:
            clauses.append({key: test})
    return clauses[0] if len(clauses) == 1 else {"$and": clauses}


def _difference(old, new):
    changed = [{"id": name, "doc": row} for name, row in new.items() if old.get(name) != row]
    return {
        "added": [item for item in changed if item["id"] not in old],
        "updated": [item for item in changed if item["id"] in old],
        "removed": [{"id": name, "reason": "displaced"} for name in old.keys() - new.keys()],
    }


def _stream(frames):
    lines = (f"event: {event}\ndata: {data}\n\n" async for event, data in frames)
    return StreamingResponse(lines, media_type="text/event-stream")

"""Files over the daemon's ports and from programs, on the embedded store and an `any` server."""

import hashlib
import random
import socket

import pytest

from tests.support.any_server import AnyServer
from tests.support.cells import cell
from tests.support.daemon import Daemon, ok, overlay_settings
from tests.support.wait import until

LONG = random.Random(2).randbytes(3 * 2**20 + 5)
PAGE = b"<script>alert(1)</script>"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with AnyServer(tmp_path_factory.mktemp("server")) as server:
        yield server


@pytest.fixture(scope="module")
def remote(tmp_path_factory, server):
    with Daemon(tmp_path_factory.mktemp("remote"), overlay_settings(server)) as daemon:
        yield daemon


@pytest.fixture(params=["daemon", "remote"])
def each(request):
    return request.getfixturevalue(request.param)


def attach(daemon, name, content, **headers):
    target = f"{daemon.base}/objects/{daemon.chat}/files"
    return ok(daemon.control.post(target, params={"name": name}, content=content, headers=headers))


def content_of(daemon, row):
    return f"{daemon.base}/files/{row['fileId']}/content"


def test_a_file_goes_in_and_out_over_http(each):
    row = attach(each, "a/b ü?.bin", iter([LONG[:9], LONG[9:]]))
    assert (row["name"], row["size"]) == ("a/b ü?.bin", len(LONG))
    assert each.control.get(content_of(each, row)).content == LONG
    part = each.control.get(content_of(each, row), headers={"range": "bytes=-3"})
    assert (part.status_code, part.content) == (206, LONG[-3:])
    head = each.control.head(content_of(each, row))
    assert (head.headers["content-length"], head.content) == (str(len(LONG)), b"")
    past = each.control.get(content_of(each, row), headers={"range": "bytes=99999999-"})
    assert (past.status_code, past.json()["error"]["code"]) == (416, "request.bad_range")
    assert each.control.delete(f"{each.base}/files/{row['fileId']}").status_code == 204
    assert each.control.get(content_of(each, row)).json()["error"]["code"] == "file.not_found"


def test_a_served_file_is_inert(each):
    target = content_of(each, attach(each, "a.html", PAGE, **{"content-type": "text/html"}))
    headers = each.control.get(target).headers
    assert headers["content-type"] == "text/html"
    assert headers["content-disposition"] == 'attachment; filename="a.html"'
    assert headers["content-security-policy"] == "default-src 'none'; sandbox"
    assert headers["x-content-type-options"] == "nosniff"
    for use in ("script", "serviceworker", "style", "iframe", "object"):
        assert each.control.get(target, headers={"sec-fetch-dest": use}).status_code == 403


def test_what_curl_sends(daemon):
    form = {"content-type": "application/x-www-form-urlencoded"}
    assert attach(daemon, "a.csv", b"a,b", **form)["mime"] == "text/csv"
    refused = daemon.control.post(f"{daemon.base}/objects/{daemon.chat}/files", files={"f": b"x"})
    assert "not a multipart form" in refused.json()["error"]["message"]


def test_a_caller_that_leaves_in_mid_upload_leaves_no_file(daemon):
    folder = next(daemon.folder.rglob("store.db")).with_name("store.db-files")
    before = set(folder.glob("*"))
    with socket.create_connection(("127.0.0.1", daemon.control.base_url.port)) as connection:
        target = f"{daemon.base}/objects/{daemon.chat}/files?name=half"
        head = f"POST {target} HTTP/1.1\r\nhost: localhost\r\ncontent-length: 99999999\r\n\r\n"
        connection.sendall(head.encode() + LONG)
        until(lambda: set(folder.glob("*")) - before)
    until(lambda: not set(folder.glob("*")) - before)
    assert "half" not in daemon.control.get(f"{daemon.base}/files").text


def test_a_program_attaches_lists_reads_and_deletes(each):
    found = cell(
        each,
        """
        import io
        page = c.create_object(space, {"name": "Bills"})["objectId"]
        writer = blob.open("text/x-own", text=True)
        writer.write("own")
        rows = [
            c.attach_file(space, page, "ä &.csv", "a;ä"),
            c.attach_file(space, page, "b", io.BytesIO(b"\\0"), mime="image/x-b"),
            c.attach_file(space, page, "c", writer),
            c.attach_file(space, page, "empty.txt", b""),
        ]
        assert c.list_files(space, page) == rows[::-1]
        read = [c.file_content(None, row["uri"]) for row in rows]
        assert c.file_content(space, rows[0]["fileId"]) == read[0]
        c.delete_file(space, rows[0]["uri"])
        return [[f["name"], f["mime"], f["size"], f["blob"].text()] for f in read], [
            refusal(c.file_content, space, rows[0]["uri"])[0],
            refusal(c.file_content, space, "any://o/a/b")[0],
            refusal(c.attach_file, space, page, "a", 5)[0],
            refusal(c.attach_file, space, "nothing", "a", "a")[0],
        ]
        """,
    )
    assert found[0] == [
        ["ä &.csv", "text/csv", 4, "a;ä"],
        ["b", "image/x-b", 1, "\0"],
        ["c", "text/x-own", 3, "own"],
        ["empty.txt", "text/plain", 0, ""],
    ]
    assert found[1] == ["file.not_found", "ValueError", "TypeError", "object.not_found"]


def test_a_copy_passes_through_no_worker_and_replays(daemon):
    source = """
    def main(args):
        c = use("agent:any@v1")
        found = c.file_content(args["space"], args["file"])
        return c.attach_file(args["space"], args["chat"], "copy", found["blob"]), found["blob"]
    """
    file = attach(daemon, "long", LONG)["fileId"]
    envelope = daemon.run(source, args={"space": daemon.space, "chat": daemon.chat, "file": file})
    copy, ref = envelope["value"]
    assert ref["__blob"] == f"sha256:{hashlib.sha256(LONG).hexdigest()}"
    assert daemon.control.get(content_of(daemon, copy)).content == LONG
    assert '"blob.' not in (daemon.traces / f"{envelope['traceRef']}.jsonl").read_text()
    replayed = daemon.cli("replay", envelope["traceRef"])
    assert replayed.returncode == 0, replayed.stderr
    assert daemon.control.get(f"{daemon.base}/files").text.count('"copy"') == 1


def test_a_program_waits_for_bytes_that_have_not_synced(remote, server):
    file, server.unsynced = attach(remote, "a.txt", b"late")["fileId"], 2
    code = 'return c.file_content(space, args["file"])["blob"].text()'
    assert (cell(remote, code, file=file), server.unsynced) == ("late", 0)


def test_with_addr_a_confined_run_asks_before_it_deletes_anothers_file(remote):
    source = """
    def main(args):
        subcell("1", "confine")
        c = use("agent:any@v1")
        c.delete_file(None, c.attach_file(args["space"], args["chat"], "own", "x")["uri"])
        c.delete_file(args["space"], args["file"])
    """
    row = attach(remote, "bill.txt", b"mine")
    args = {"space": remote.space, "chat": remote.chat, "file": row["fileId"]}
    body = {"source": source.replace("\n    ", "\n"), "args": args, "wait": False}
    ok(remote.control.post("/run", json=body))
    (question,) = until(lambda: ok(remote.control.get("/questions")))
    assert 'Delete the file \\"bill.txt\\"' in remote.control.get("/questions").text
    ok(remote.control.post(f"/questions/{question['id']}", json={"answer": "deny"}))
    assert remote.control.get(content_of(remote, row)).content == b"mine"

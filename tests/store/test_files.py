"""The file routes, on both engines."""

import asyncio
import codecs
import io
import random
import secrets
import tracemalloc
import zipfile
from functools import partial

import pytest

from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import decode
from anyrt.store.files import contents
from anyrt.store.files.parts import PART_BYTES, parts_of
from anyrt.store.files.types import guessed_type
from anyrt.store.maintenance.backup import check_export, export_store, import_store
from anyrt.wire.embedded import EmbeddedClient
from anyrt.wire.files import Files, InMemory
from tests.support.undo import undo, writing_as
from tests.support.wire import Wire, with_limits

PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
XLSX = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
LONG = random.Random(1).randbytes(2 * PART_BYTES + 17)


@pytest.fixture
async def page(space):
    return await space.new_object("page")


@pytest.fixture
def files(store, space):
    return Files(EmbeddedClient(store), space.id)


@pytest.fixture
def unique():
    return secrets.token_bytes(5000)


async def read(files, row):
    async with files.open(row["fileId"]) as chunks:
        return b"".join([chunk async for chunk in chunks])


async def post(space, page, query="", chunks=None, **options):
    """The status, and the row or the error's code."""
    target = f"{space.prefix}/objects/{page}/files?{query}"
    reply = await space.store.upload(target, chunks or InMemory(b"x"), **options)
    body = decode(reply.body)
    return reply.status, body["error"]["code"] if "error" in body else body


async def stored_bytes(store):
    """After a sweep."""
    await contents.sweep(store.db, parts_of(store.db))
    if folder := store.db.files_folder:
        return sum(path.stat().st_size for path in folder.glob("*"))
    return await store.db.read(lambda tx: tx.value("SELECT sum(length(data)) FROM file_parts") or 0)


def zipped():
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("first", "x")
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "head", "mime"),
    [
        ("a.txt", PNG, "image/png"),
        ("a.txt", b"%PDF-1.4\n", "application/pdf"),
        ("A.CSV ", b"BMI;Gr\xf6\xdfe\r\n", "text/csv"),
        ("a.csv", codecs.BOM_UTF16_LE + "a,b".encode("utf-16-le"), "text/csv"),
        ("a.md", b"", "text/markdown"),
        ("a.svg", b"<svg/>", "image/svg+xml"),
        ("a.png", b"<html>", "text/plain"),
        ("a.csv", b"\0\1\2", "application/octet-stream"),
        ("a.xlsx", zipped(), XLSX),
        ("a.csv", zipped(), "application/zip"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_type_comes_from_magic_numbers_or_for_text_from_the_name(name, head, mime):
    assert guessed_type(name, head) == mime


async def test_a_file_is_listed_and_read_by_another_device(files, space, page, other):
    first = await files.attach(page, 'Grüße "1".csv', b"a,b", mime="application/octet-stream")
    empty = await files.attach(await space.new_object("page"), "", b"", mime="Text/X-A; q=1")
    long = await files.attach(page, "long", LONG)
    assert first | {"fileId": 0, "createdAt": 0} == {
        "fileId": 0,
        "createdAt": 0,
        "objectId": page,
        "name": 'Grüße "1".csv',
        "mime": "text/csv",
        "size": 3,
        "inline": True,
        "durable": True,
        "cached": True,
    }
    assert (empty["mime"], long["inline"]) == ("text/x-a", False)
    assert (await space.get("/files"))["files"] == [long, empty, first]
    assert (await space.get(f"/files?objectId={page}"))["files"] == [long, first]
    assert (await space.get("/files?limit=1"))["files"] == [long]
    there = Files(EmbeddedClient(other), space.id)
    assert await there.get(first["fileId"]) == first
    assert [await read(there, row) for row in (first, empty, long)] == [b"a,b", b"", LONG]
    reply = await space.raw("GET", f"/files/{first['fileId']}/content")
    assert reply.headers["content-disposition"] == (
        "attachment; filename=\"Gr__e _1_.csv\"; filename*=UTF-8''Gr%C3%BC%C3%9Fe%20%221%22.csv"
    )
    elsewhere = await Wire(other).new_space()
    assert await elsewhere.refused("GET", f"/files/{first['fileId']}") == "404 file.not_found"


async def test_ranges(files, space, page):
    target, size = f"/files/{(await files.attach(page, 'a', LONG))['fileId']}/content", len(LONG)
    for asked, (start, stop) in {
        "bytes=0-0": (0, 1),
        f"bytes={PART_BYTES - 1}-{PART_BYTES}": (PART_BYTES - 1, PART_BYTES + 1),
        "bytes=-20": (size - 20, size),
        "bytes=5-": (5, size),
        f"bytes={size - 1}-{10 * size}": (size - 1, size),
    }.items():
        reply = await space.raw("GET", target, byte_range=asked)
        assert reply.status == 206
        assert reply.headers["content-range"] == f"bytes {start}-{stop - 1}/{size}"
        assert b"".join([chunk async for chunk in reply.chunks]) == LONG[start:stop]
    for asked, status in {
        **dict.fromkeys(["bytes=3-1", "bytes=0-1,5-6", "lines=1-2", "bytes=-"], 200),
        **dict.fromkeys([f"bytes={size}-", "bytes=-0"], 416),
    }.items():
        assert (await space.raw("GET", target, byte_range=asked)).status == status


async def test_variants_belong_to_their_original(files, space, page):
    original = (await files.attach(page, "a.png", PNG))["fileId"]
    _, small = await post(space, page, f"variant=thumb&variantOf={original}")
    reply = await space.raw("GET", f"/files/{original}/content?variant=thumb")
    assert [chunk async for chunk in reply.chunks] == [b"x"]
    for host, query in [
        (page, "variant=thumb"),
        (page, f"variantOf={original}"),
        (page, f"variant=a&variantOf={small['fileId']}"),
        (await space.new_object("page"), f"variant=a&variantOf={original}"),
    ]:
        assert await post(space, host, query) == (400, "file.variant_invalid")
    gone = "404 file.not_found"
    assert await space.refused("GET", f"/files/{original}/content?variant=large") == gone
    await files.delete(original)
    assert await space.refused("GET", f"/files/{small['fileId']}") == gone
    assert await space.refused("DELETE", f"/files/{original}") == gone


@with_limits(file_bytes=len(LONG) - 1)
async def test_a_refused_or_broken_upload_leaves_nothing(store, space, page):
    async def unread():
        raise AssertionError("the body was asked for")
        yield

    async def broken():
        yield LONG[: PART_BYTES + 1]
        raise OSError

    before = await stored_bytes(store)
    assert await post(space, "nothing", chunks=unread()) == (404, "object.not_found")
    assert await post(space, page, "name=a%0Ab", unread()) == (400, "request.invalid_field")
    assert await post(space, page, "", unread(), mime="csv") == (400, "request.invalid_field")
    assert await post(space, page, "", unread(), size=len(LONG)) == (413, "request.too_large")
    assert await post(space, page, "", InMemory(LONG)) == (413, "request.too_large")
    with pytest.raises(OSError):
        await post(space, page, "", broken())
    assert await stored_bytes(store) == before
    assert await space.get("/files") == {"files": []}


async def test_equal_bytes_are_stored_once_until_their_last_file_goes(
    store, other, wire, files, space, page, unique
):
    before, second = await stored_bytes(store), await space.new_object("page")
    there = Files(EmbeddedClient(other), space.id)
    a, b, c = await asyncio.gather(
        files.attach(page, "a", unique),
        there.attach(second, "b", unique),
        files.attach(await space.new_object("page"), "c", unique, once="k"),
    )
    assert await files.attach(c["objectId"], "c", unique, once="k") == c
    assert await stored_bytes(store) == before + len(unique)
    await files.delete(a["fileId"])
    await space.ok("DELETE", f"/objects/{second}")
    assert await space.refused("GET", f"/files/{b['fileId']}") == "404 file.not_found"
    assert await stored_bytes(store) == before + len(unique)
    assert await read(files, c) == unique
    await wire.ok("DELETE", f"/spaces/{space.id}")
    assert await stored_bytes(store) == before


async def test_memory_does_not_grow_with_the_file(files, page):
    async def chunks():
        for _ in range(24):
            yield LONG[:PART_BYTES]

    await files.attach(page, "first", b"which imports a library")
    tracemalloc.start()
    try:
        row = await files.attach(page, "large", chunks())
        async with files.open(row["fileId"]) as parts:
            assert sum([len(part) async for part in parts]) == 24 * PART_BYTES
        assert tracemalloc.get_traced_memory()[1] < 18 * PART_BYTES
    finally:
        tracemalloc.stop()
    await files.delete(row["fileId"])


async def test_undo_restores_deleted_files_and_removes_attached_ones(
    store, files, space, page, unique
):
    before, run = await stored_bytes(store), secrets.token_hex(8)
    doomed = await space.new_object("page", any={"name": "Bills"})
    rows = [await files.attach(page, "a", unique), await files.attach(doomed, "b", unique[1:])]
    with writing_as(run):
        await files.delete(rows[0]["fileId"])
        await space.ok("DELETE", f"/objects/{doomed}")
        await files.attach(page, "new", unique[2:])
    assert await stored_bytes(store) == before + 3 * len(unique) - 3
    assert await undo(store, run) == [
        ("deleted", '1 "page" object', None),
        ("deleted", "1 file", None),
        ("created", "1 file", None),
    ]
    assert await stored_bytes(store) == before + 2 * len(unique) - 1
    assert (await space.get("/files"))["files"] == rows[::-1]
    assert [await read(files, row) for row in rows] == [unique, unique[1:]]


async def test_undo_spares_an_object_that_holds_anothers_file(store, files, space, unique):
    with writing_as(run := secrets.token_hex(8)):
        page = await space.new_object("page")
    row = await files.attach(page, "a", unique)
    assert await undo(store, run) == [("created", '1 "page" object', "in use by later data")]
    assert await read(files, row) == unique


@with_limits(written_run_chars=PART_BYTES)
async def test_new_bytes_count_towards_what_a_confined_run_may_write(files, space, page, unique):
    await files.attach(page, "a", LONG)
    with writing_as(secrets.token_hex(8)):
        assert (await post(space, page, "", InMemory(LONG)))[0] == 201
        assert await post(space, page, "", InMemory(LONG + unique)) == (409, "undo.full")


async def test_an_export_takes_files_to_the_other_engine(place, new_place, engine):
    async with place.open() as store:
        space = await Wire(store).new_space()
        attach = partial(
            Files(EmbeddedClient(store), space.id).attach, await space.new_object("page")
        )
        rows = [await attach("long", LONG), await attach("empty", b"")]
        with writing_as("run"):
            await space.ok("DELETE", f"/files/{rows[0]['fileId']}")
        await export_store(store.db, export := io.BytesIO())
    export.seek(0)
    check_export(export)
    async with new_place("postgresql" if engine == "sqlite" else "sqlite").open() as store:
        await import_store(store.db, store.identity.key, export)
        assert await stored_bytes(store) == len(LONG)
        await undo(store, "run")
        files = Files(EmbeddedClient(store), space.id)
        assert [await read(files, row) for row in rows] == [LONG, b""]


async def test_bytes_stay_for_an_export_and_lost_ones_are_named_and_mended(new_place, unique):
    async with new_place("sqlite").open() as store:
        space = await Wire(store).new_space()
        files, page = Files(EmbeddedClient(store), space.id), await space.new_object("page")
        with parts_of(store.db).kept():
            await files.delete((await files.attach(page, "a", unique))["fileId"])
            assert await stored_bytes(store) == len(unique)
        assert await stored_bytes(store) == 0

        row = await files.attach(page, "a", unique)
        next(store.db.files_folder.iterdir()).unlink()
        assert await space.refused("GET", f"/files/{row['fileId']}/content") == "410 file.lost"
        with pytest.raises(AnyrtError, match=row["fileId"]):
            await export_store(store.db, io.BytesIO())
        await files.attach(page, "again", unique)
        assert await read(files, row) == unique

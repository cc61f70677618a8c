"""Send on what has changed between Python 3.11 and 3.14."""

# ruff: noqa: F821
import asyncio
import gzip
import json
import mimetypes
import traceback


async def in_any_order():
    return [await each for each in asyncio.as_completed([asyncio.sleep(0, n) for n in range(9)])]


def main(args):
    told = [subcell(code, "c") for code in ("1 // 0", "[].index(1)", "print(sum([0.1] * 10))")]
    try:
        json.loads("[1,]")
    except ValueError:
        told.append(traceback.format_exc())
    told += [mimetypes.guess_type("a.docx"), list({None, "a", "b", 3, (None,)}), repr(main)]
    told += [describe(json.dumps), asyncio.run(in_any_order())]
    if args["upgradable"]:  # these hold only on a later Python than the one that the run began on
        told += [sum([0.1] * 10), gzip.compress(b"a").hex(), gzip.compress(b"a", mtime=0).hex()]
    return blob.from_bytes(json.dumps(told)).sha256

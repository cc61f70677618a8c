from concurrent.futures import ThreadPoolExecutor


def test_a_field_that_starts_with_an_underscore_is_not_dropped_in_silence(run):
    single, bulk = run("""
        rows = {"key": "rows", "idRule": "user", "dynamic": True}
        c.create_type(space, {"xKey": "imported", "datasets": [rows]})
        where = space, c.create_object(space, {"type": "imported"})["objectId"], "rows"
        single = refusal(c.upsert_record, *where, "a", {"_links": 1})
        return single, refusal(c.upsert_records, *where, [{"id": "b", "fields": {"_links": 1}}])
    """)
    assert "_links" in single[1]
    assert "_links" in bulk[1]


def test_query_objects_names_a_bad_option(run):
    kind, message = run("return refusal(c.query_objects, space, order=1)")
    assert (kind, "order" in message) == ("ValueError", True)


def test_calls_work_as_they_are_written_at_a_first_try(run):
    rows, wrapped, found, posted = run("""
        rows = {"key": "rows", "idRule": "user", "dynamic": True}
        c.create_type(space, {"xKey": "bills", "datasets": [rows]})
        book = c.create_object(space, {"type": "bills", "name": "Bills"})["objectId"]
        where = space, book, "rows"
        c.upsert_records(*where, [{"id": 1, "fields": {"n": 1}}, {"id": 2, "n": 2}, {"n": 3}])
        c.upsert_records(*where, [row | {"n": row["n"] * 10} for row in c.query(*where)])
        c.upsert_record(*where, 2, {"n": 40})
        c.delete_records(*where, [1])
        wanted = {"type": "bills", "name": "Bills", "createdAt": {"$gt": datetime.date(2020, 1, 1)}}
        named = c.query_objects(space, filter=wanted, sort="name")
        [sent] = c.chat_send(space, chat, "Hello.")["recordIds"]
        return (
            [row["n"] for row in c.query(*where, sort="-n")],
            refusal(c.upsert_records, *where, [{"id": "a", "value": {"n": 1}}])[1],
            [row["id"] for row in named] == [book],
            c.query(space, chat, "chat_messages", filter={"id": sent})[0]["text"],
        )
    """)
    assert (rows, found, posted) == ([40, 30], True, "Hello.")
    assert wrapped == "each record is {id, fields}, and one is ['id', 'value']"


def test_a_bundle_is_the_same_row_wherever_it_is_read(run):
    made, listed = run('return c.ensure_bundle(space, "rows/v1")["bundle"], c.list_bundles(space)')
    assert made in listed and made["derived"] is False


def test_what_a_write_would_drop_is_refused(run):
    url, partway, refusals, stored = run("""
        rows = {"key": "rows", "idRule": "user", "dynamic": True}
        c.create_type(space, {"xKey": "imported", "datasets": [rows]})
        at = space, c.create_object(space, {"type": "imported"})["objectId"], "rows"
        def modify(body={}, record={}, op={}):
            ops = [{"type": "$set", "path": "n", "value": 1, **op}]
            records = [{"id": "m", "upsert": True, "ops": ops, **record}]
            change = {"objectId": at[1], "dataset": "rows", "records": records, **body}
            return refusal(c.modify, space, change)
        url = refusal(c.upsert_records, *at, [{"id": "https://example.com/a", "fields": {}}])
        pages = [{"id": "first", "fields": {}}, {"id": "big", "fields": {"n": 2**60 + 1}}]
        try:
            c.upsert_records(*at, pages, page_size=1)
        except c.AnyError as error:
            partway = error.code, error.details["stored"]
        c.upsert_record(*at, "issue-7", {"id": 7})
        edit = {"oldText": "a", "newText": "b", "replace_all": True}
        return url, partway, {
            "upsert": modify(body={"upsert": True}),
            "fields": modify(record={"fields": {"n": 2}}),
            "payload": modify(op={"payload": 2}),
            "one device": modify(body={"scope": "local"}),
            "title": refusal(c.upsert_records, *at, [{"id": "a", "fields": {}, "title": "x"}]),
            "4711": refusal(c.upsert_record, *at, "a", {"id": 4711}),
            "replace_all": refusal(c.edit_markdown, space, at[1], [edit]),
        }, [row["id"] for row in c.query(*at)]
    """)
    assert url[0] == "record.rejected"
    assert "https://example.com/a" in url[1] and "0 of 1 records are stored" in url[1]
    assert partway == ["request.bad", ["first"]]
    assert [word for word, (_, message) in refusals.items() if word not in message] == []
    assert stored == ["first", "issue-7"]


NOTES = {
    "key": "notes",
    "idRule": "user",
    "search": {"title": "line"},
    "fields": [{"key": "line", "kind": "string"}],
}


def test_a_declaration_that_cannot_be_followed_is_refused_and_changes_nothing(run):
    refusals, unchanged = run(
        """
        notes, size = args["notes"], {"xKey": "size", "kind": "number"}
        c.create_type(space, {"xKey": "fixed", "properties": [size], "datasets": [notes]})
        def listed():
            return c.list_datasets(space, "fixed"), c.list_properties(space, "fixed")
        def dataset(**changes):
            return refusal(c.create_dataset, space, "fixed", notes | changes)
        def field(**changes):
            return dataset(fields=[notes["fields"][0] | changes])
        before = listed()
        c.create_dataset(space, "fixed", before[0][-1])
        c.create_dataset(space, "fixed", {"key": "notes"})
        more = {"properties": [{"xKey": "new", "kind": "string"}]}
        return {
            "mutableBy 'never'": field(mutableBy="any"),
            "kind 'string'": field(kind="number"),
            "'mutable'": field(mutable=True),
            "cannot be required": field(key="other", required=True),
            "dynamic False": dataset(dynamic=True),
            "'id_rule'": dataset(key="other", id_rule="user"),
            "'body'": dataset(search={"body": "line"}),
            "name 'size'": refusal(c.add_property, space, "fixed", size | {"name": "Size"}),
            "'options'": refusal(c.add_property, space, "fixed", size | {"options": []}),
            "with a body": refusal(c.create_type, space, {"xKey": "fixed", "body": False}),
            "idRule 'user'": refusal(
                c.create_type,
                space,
                {"xKey": "fixed", **more, "datasets": [notes | {"idRule": "auto"}]},
            ),
        }, listed() == before
        """,
        notes=NOTES,
    )
    assert [word for word, (_, message) in refusals.items() if word not in message] == []
    assert unchanged


def test_a_declaration_changes_what_can_change(run):
    kind, dataset, hits = run(
        """
        notes = args["notes"]
        c.create_type(space, {"xKey": "growing", "datasets": [notes]})
        notes["fields"].append({"key": "more", "kind": "string", "mutableBy": "any"})
        notes |= {"search": {"text": ["more"], "scope": "notes"}, "displayName": "Notes"}
        again = {"xKey": "growing", "name": "Growing", "hidden": True, "datasets": [notes]}
        c.create_type(space, again), c.create_type(space, again)
        book = c.create_object(space, {"type": "growing"})["objectId"]
        c.upsert_record(space, book, "notes", "a", {"more": "medlars"})
        [kind] = [row for row in c.list_types(space, True) if row["xKey"] == "growing"]
        return kind, c.list_datasets(space, "growing")[-1], c.search(space, "medlar")["hits"]
        """,
        notes=NOTES,
    )
    assert (kind["name"], kind["hidden"], dataset["displayName"]) == ("Growing", True, "Notes")
    assert dataset["search"] == {"text": "more", "scope": "notes"}
    assert [hit["recordId"] for hit in hits] == ["a"]


def test_runs_that_change_one_page_at_once_lose_nothing(run):
    boxes = "\n\n".join(f"[ ] {n}.{line}" for n in range(4) for line in range(10))
    page = run("return c.create_object(space, {'markdown': args['text']})['objectId']", text=boxes)
    work = """
        for line in range(10):
            mark = f"{args['n']}.{line}"
            c.append_markdown(space, args["page"], f"line {mark}")
            tick = {"oldText": f"[ ] {mark}", "newText": f"[x] {mark}"}
            c.edit_markdown(space, args["page"], [tick])
    """
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: run(work, n=n, page=page), range(4)))
    text = run("return c.get_markdown(space, args['page'])", page=page)
    assert (text.count("line "), text.count("[x]")) == (40, 40)


def test_an_object_whose_body_is_refused_is_not_left_behind(run):
    refused, left = run("""
        refused = refusal(c.create_object, space, {"name": "huge", "markdown": "a\\n\\n" * 20_001})
        return refused, c.query_objects(space, filter={"any.name": "huge"})
    """)
    assert (refused[0], left) == ("request.too_large", [])

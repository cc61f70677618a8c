def test_a_field_that_starts_with_an_underscore_is_not_dropped_in_silence(run):
    single, bulk = run("""
        rows = {"key": "rows", "idRule": "user", "dynamic": True}
        c.create_type(space, {"xKey": "imported", "datasets": [rows]})
        where = space, c.create_object(space, {"type": "imported"})["objectId"], "rows"
        single = refusal(c.upsert_record, *where, "a", {"_links": 1})
        return single, c.upsert_records(*where, [{"id": "b", "fields": {"_links": 1}}])
    """)
    assert "_links" in single[1]
    assert "_links" in bulk["rejections"][0]["reason"]


def test_query_objects_names_a_bad_option(run):
    unknown, sort = run("""
        return [refusal(c.query_objects, space, **bad) for bad in ({"order": 1}, {"sort": "id"})]
    """)
    assert unknown[0] == sort[0] == "ValueError"
    assert "order" in unknown[1] and "['id']" in sort[1]


def test_a_bundle_is_the_same_row_wherever_it_is_read(run):
    made, listed = run('return c.ensure_bundle(space, "rows/v1")["bundle"], c.list_bundles(space)')
    assert made in listed and made["derived"] is False

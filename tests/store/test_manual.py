import json
import re
import subprocess
from pathlib import Path


def test_the_example_works_as_typed(daemon):
    page = (Path(__file__).parents[2] / "docs/store.md").read_text()
    script = re.search(r"```sh\n(.*?)```", page, re.DOTALL)[1]
    script = script.replace("http://127.0.0.1:7001", str(daemon.store.base_url).rstrip("/"))
    command = ["bash", "-c", f"{{ {script} }} | jq -s ."]
    _, upserted, queried, searched = json.loads(subprocess.check_output(command))
    assert upserted["created"] == 2
    assert [record["id"] for record in queried["records"]] == ["fern"]
    assert [hit["recordId"] for hit in searched["hits"]] == ["fern"]

import pytest

from tests.support.daemon import cli


@pytest.mark.parametrize(
    ("args", "status", "said"),
    [
        (["a@v1", "--timeout-s", "nan"], 2, "nan is not a number"),
        (["a@v1", "--config", "config.json"], 1, "Error: any.base_url: bad URL '5'"),
        (["\udcff@v1"], 1, "program not found: \ufffd@v1"),
    ],
)
def test_bad_input_is_named(tmp_path, args, status, said):
    (tmp_path / "config.json").write_text('{"any.base_url": 5}')
    done = cli("run", *args, folder=tmp_path)
    assert (done.returncode, said in done.stdout + done.stderr) == (status, True), done.stderr

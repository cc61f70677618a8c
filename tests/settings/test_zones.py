import time
from importlib.resources import files

import pytest

from anyrt.protocol.errors import AnyrtError
from anyrt.settings.load import load_settings

ZONES = files("tzdata") / "zoneinfo"


@pytest.fixture
def zone(tmp_path, monkeypatch):
    def zone(named=None, *, variable="Asia/Tokyo"):
        path = tmp_path / "anybao.toml"
        path.write_text("" if named is None else f'agent.timezone = "{named}"')
        monkeypatch.setenv("TZ", variable)
        time.tzset()
        return load_settings(path).agent.timezone

    yield zone
    monkeypatch.undo()
    time.tzset()


def test_the_setting_wins_in_any_letter_case(zone):
    assert zone("america/new_york") == "America/New_York"
    assert zone("UTC", variable="Nowhere") == "UTC"


@pytest.mark.parametrize(
    ("named", "advice"),
    [
        ("Europe/Berln", "did you mean Europe/Berlin"),
        ("New York", "did you mean America/New_York"),
        ("+02:00", "such as Europe/Berlin"),
        ("localtime", "no time zone"),
        ("../zones", "no time zone"),
        ("", "no time zone"),
    ],
)
def test_a_bad_name_is_refused_with_the_nearest(zone, named, advice):
    with pytest.raises(AnyrtError, match=f"agent.timezone: .*{advice}"):
        zone(named)


@pytest.mark.parametrize(
    ("variable", "expected"),
    [
        ("Europe/Oslo", "Europe/Oslo"),
        (":Asia/Tokyo", "Asia/Tokyo"),
        (f":{ZONES}/America/Argentina/Salta", "America/Argentina/Salta"),
        ("", "UTC"),
        ("UTC0", "UTC"),
        ("JST-9", "Etc/GMT-9"),
        ("EST5EDT,M3.2.0,M11.1.0", "EST5EDT"),
        ("IST-5:30", "Asia/Kolkata"),
    ],
)
def test_the_default_is_the_machines(zone, variable, expected):
    assert zone(variable=variable) == expected


def test_a_link_and_a_copy_of_a_zone_file_are_named(zone, tmp_path):
    (tmp_path / "link").symlink_to(f"{ZONES}/Europe/Oslo")
    (tmp_path / "copy").write_bytes((ZONES / "Europe/Berlin").read_bytes())
    assert zone(variable=f":{tmp_path}/link") == "Europe/Oslo"
    assert zone(variable=f":{tmp_path}/copy") == "Europe/Berlin"


@pytest.mark.parametrize("variable", ["Europe/Berln", ":/no/such/file", "ODD-1:23"])
def test_a_variable_that_names_no_zone_is_not_taken_for_utc(zone, variable):
    with pytest.raises(AnyrtError, match=r"set agent\.timezone"):
        zone(variable=variable)

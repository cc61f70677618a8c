"""A repo's manifest: what is refused, what a deploy changes, and whose manifest counts."""

import json
import textwrap

import pytest
from click.testing import CliRunner

from anyrt.agent_space.config import AgentConfig
from anyrt.agent_space.manifest import SHIPPED, shipped_manifest
from anyrt.agent_space.space import find_space, set_up_agent_space
from anyrt.cli import check, deploy
from anyrt.deploy.deployer import Deployer, Origin
from anyrt.deploy.repo import Repo, read_manifest, read_repo, read_shipped
from anyrt.protocol.errors import AnyrtError
from anyrt.settings.load import load_settings, parse_settings
from anyrt.triggers.builtin import ensure_builtins
from anyrt.wire.connect import open_client
from tests.support.daemon import Daemon, Process, cli, ok
from tests.support.wait import until

AGENT = (SHIPPED / "programs/manifest.toml").read_text()
MINE = 'name = "mine"\n'
TICK = MINE + '[triggers.tick]\nprogram = "agent:remind@v1"\n'
HOURLY = TICK + "spec = {every_s = 3600}\n"


def write(folder, text):
    (folder / "programs").mkdir(parents=True, exist_ok=True)
    (folder / "programs/manifest.toml").write_bytes(text.encode())
    return folder


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "missing required field `name`"),
        ('name = "a/b"', "name must be 1-64 of"),
        (MINE + "[trigger.a]", "did you mean `triggers`"),
        (MINE + "triggers = 1", "$.triggers"),
        (MINE + "[config", "line 2"),
        (MINE + "[config]\nat = 2030-01-01", "JSON cannot hold"),
        (MINE + '[secret_hosts]\n"llm.key.anthropic" = ["a.test"]', "unknown key `secret_hosts`"),
        (MINE + '[http]\nallow = ["a.test"]', "unknown key `http`"),
        ('name = "agent"', "go together"),
        pytest.param(MINE + "#" * 100_000, "at most 100,000 characters", id="long"),
        pytest.param(MINE + "config.a = " + "[" * 5000, "nest", id="deep"),
        (TICK, "triggers.tick: Object missing required field `spec`"),
        (HOURLY + 'owner = "me"', "triggers.tick: unknown key `owner`"),
        (HOURLY + 'kind = "once"', "triggers.tick: Invalid enum value 'once'"),
    ],
)
def test_a_malformed_manifest_is_refused(tmp_path, text, said):
    with pytest.raises(AnyrtError, match=r"manifest\.toml: ") as refusal:
        read_manifest(write(tmp_path, text) / "programs")
    assert said in str(refusal.value)


def test_a_bom_crlf_and_unquoted_keys_are_read(tmp_path):
    text = "\ufeff" + (HOURLY + "[config]\na.b = 1\n").replace("\n", "\r\n")
    manifest = read_manifest(write(tmp_path, text) / "programs").parsed
    assert (manifest.config, list(manifest.triggers)) == ({"a.b": 1}, ["tick"])


def test_check_and_deploy_name_each_bad_entry_and_write_nothing(tmp_path, monkeypatch):
    text = """
        name = "mine"
        config = {"llm.key.mine" = "x"}
        [triggers]
        a = {program = "agent:remind@v1", spec = {cron = "61 * * * *"}}
        b = {program = "agent:remind@v1", spec = {every_s = 5, catchUp = 1}}
        chat-watch = {program = "agent:remind@v1", spec = {every_s = 5}}
        "d d" = {program = "absent@v1", spec = {every_s = 5}}
    """
    monkeypatch.chdir(write(tmp_path, textwrap.dedent(text)))
    checked, deployed = (str(CliRunner().invoke(c.command).exception) for c in (check, deploy))
    for said in (
        'config: "llm.key.mine" is a secret',
        "triggers.a: spec.cron",
        "triggers.b: unknown key `spec.catchUp`",
        "triggers.chat-watch: this id is the chat's",
        "triggers.d d: id must be",
    ):
        assert said in checked and said in deployed
    assert "triggers.d d: program not found: absent@v1" in checked
    assert [path.name for path in tmp_path.iterdir()] == ["programs"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (HOURLY.replace("agent:remind", "agent:own"), None),
        (HOURLY.replace("agent:remind", "own"), "did you mean agent:own@v1?"),
        (AGENT.replace("toolcaller@v1", "own@v1"), None),
        (AGENT.replace("toolcaller@v1", "no@v1"), "agent.conversation: program not found"),
        (AGENT.replace("history@v1", "no@v1"), "agent.history: program not found"),
    ],
    ids=range(5),
)
@pytest.mark.parametrize("stored", [False, True])
async def test_its_programs_are_looked_for_from_the_agent_space(host, tmp_path, stored, text, said):
    (write(tmp_path, text) / "programs/own@v1.py").touch()
    target, agent = (host.agent.overlays["agent"], host.agent) if stored else ("agent", None)
    unknown = await check.unknown_programs(read_repo(tmp_path), target, agent)
    assert [said in f"{place}: {why}" for place, why in unknown] == [True] * bool(said)


class Host:
    """What a daemon does about manifests, one step at a time."""

    def __init__(self, agent, folder):
        self.agent, self.config, self._folder = agent, AgentConfig(agent.config), folder

    async def deploy(self, text, space=None, origin=Origin.USER, keep=()):
        repo = Repo({}, {}, None, read_manifest(write(self._folder, text) / "programs"))
        report = await Deployer(self.agent.client, space or self.agent.space, origin).deploy(repo)
        await self.apply(keep)
        return next(iter(report.manifests.values()))

    async def apply(self, keep=()):
        await self.agent.manifests.load()
        await self.config.apply_defaults(self.agent.manifests, keep=keep)
        await ensure_builtins(self.agent, "me", take_over=False, timezone="Europe/Oslo")

    async def triggers(self):
        return {row["id"]: row for row in await self.agent.triggers.query()}


@pytest.fixture
async def host(tmp_path):
    settings = parse_settings("", tmp_path / "anybao.toml")
    async with open_client(settings, create=True) as client:
        yield Host(await set_up_agent_space(client, settings), tmp_path)


async def test_a_trigger_follows_its_manifest_where_the_user_has_not_changed_it(host):
    text = TICK + 'spec = {cron = "0 8 * * *"}\nargs = {to = ["$chat", "$5"], in = "$space"}\n'
    assert [await host.deploy(text), await host.deploy(text)] == ["created", "unchanged"]
    made = (await host.triggers())["tick"]
    assert made["spec"] == {"cron": "0 8 * * *", "tz": "Europe/Oslo"}
    assert made["args"] == {"to": [host.agent.chat, "$5"], "in": host.agent.space}

    await host.agent.triggers.set("tick", {"spec": {"every_s": 5}, "enabled": False})
    event = 'kind = "event"\nspec = {dataset = "chat_messages", objectId = "$chat"}\nname = "New"'
    assert await host.deploy(TICK + event) == "updated"
    now = (await host.triggers())["tick"]
    assert (now["name"], now["args"]) == ("New", {})
    assert (now["kind"], now["spec"], now["enabled"]) == ("cron", {"every_s": 5}, False)


async def test_a_dropped_trigger_goes_unless_it_was_edited_and_can_come_back(host):
    both = HOURLY + HOURLY.removeprefix(MINE).replace("tick", "tock")
    await host.deploy(both)
    await host.agent.triggers.set("tock", {"args": {"mine": True}})
    await host.deploy(MINE)
    assert (await host.triggers()).keys() & {"tick", "tock"} == {"tock"}
    await host.deploy(both)
    await host.apply()
    assert {name for name in await host.triggers() if name.endswith("ck")} == {":2:tick", "tock"}


async def test_a_default_follows_its_manifest_unless_someone_has_set_the_key(host):
    keys = ("follows", "edited", "in_file", "earlier", "dropped")
    await host.config.set("earlier", 0)
    await host.deploy(MINE + "[config]\n" + "".join(f"{key} = 1\n" for key in keys))
    await host.config.set("edited", None)
    changed = MINE + "[config]\n" + "".join(f"{key} = 2\n" for key in keys[:-1])
    await host.deploy(changed, keep=["in_file"])
    assert [await host.config.get(key) for key in keys] == [2, None, 1, 0, 1]


async def test_records_that_no_manifest_made_are_kept_as_they_are(host):
    held = {"kind": "cron", "spec": {"every_s": 7}, "program": "agent:rollup@v1"}
    await host.agent.triggers.upsert({"rollup": held, ":2:decay": held})
    await host.apply()
    triggers = await host.triggers()
    assert triggers.keys() ^ shipped_manifest().triggers.keys() == {
        "chat-watch",
        "decay",
        ":2:decay",
    }
    assert triggers["rollup"]["spec"] == triggers[":2:decay"]["spec"] == {"every_s": 7}


async def test_repos_share_a_space_and_win_over_the_overlay(host):
    await host.deploy(HOURLY.replace("tick", "rollup") + "[config]\nwho = 1")
    await host.deploy('name = "other"\nconfig = {what = 2}')
    await host.deploy('name = "zed"\nconfig = {who = 3, why = 4}', host.agent.overlays["agent"])
    assert [await host.config.get(key) for key in ("who", "what", "why")] == [1, 2, 4]
    assert (await host.triggers())["rollup"]["program"] == "agent:remind@v1"


async def test_the_agents_manifest_counts_only_in_its_overlay_and_outlasts_a_boot(host):
    overlay, manifests = host.agent.overlays["agent"], host.agent.manifests
    changed = AGENT.replace("toolcaller@v1", "loop@v1")
    await host.deploy(changed)
    assert manifests.agent == shipped_manifest().agent
    await host.deploy(changed, overlay)
    assert await host.deploy(AGENT, overlay, Origin.BOOT) == "kept"
    assert manifests.agent.conversation == "agent:loop@v1"
    assert await host.deploy(AGENT, overlay, Origin.RESET) == "updated"
    assert await host.deploy(changed, overlay, Origin.BOOT) == "updated"  # a later release's


async def test_a_stored_manifest_that_cannot_be_used_stops_nothing_else(host):
    unchecked = HOURLY.replace("tick", "chat-watch") + '[config]\n"llm.key.a" = 1\nfine = 1'
    await host.agent.manifests.records.upsert({"later": {"text": MINE + "[future]"}})
    await host.deploy(unchecked)
    assert (await host.config.all()).keys() - shipped_manifest().config.keys() == {"fine"}
    assert (await host.triggers())["chat-watch"]["program"] == "internal:chat-watch"


@pytest.fixture(scope="module")
def remote(tmp_path_factory):
    """A daemon on an `any` server, with two overlays that hold no manifest."""
    folder = tmp_path_factory.mktemp("remote")
    with Process(folder / "server") as server:
        toml = f'addr = "{server.store_url}"\n'
        for alias in ("agent", "theirs"):
            space = ok(server.store.post("/v1/spaces", json={"name": alias}))["id"]
            toml += f'overlays.{alias} = "{space}"\n'
        with Daemon(folder, toml) as daemon:
            done = daemon.cli("deploy", "--source", write(folder / "repo", HOURLY))
            assert 'manifest → {"mine": "created"}' in done.stdout, done.stderr
            yield daemon


def shown(daemon):
    return {each["id"]: each for each in ok(daemon.control.get("/triggers"))}


def test_a_running_daemon_follows_a_deploy_but_not_another_overlays(remote):
    theirs = HOURLY.replace("tick", "spy") + '[config]\n"llm.tier.codegen" = {model = "theirs"}'
    folder = write(remote.folder / "theirs", theirs)
    done = remote.cli("deploy", "--source", folder, "--target", "theirs")
    assert "the manifest mine has no effect in that space" in done.stderr

    assert until(lambda: shown(remote).get("tick"))["builtIn"]
    assert shown(remote).keys() == {"tick", "chat-watch", *shipped_manifest().triggers}
    assert remote.control.delete("/triggers/tick").status_code == 409
    config = {row["id"]: row["value"] for row in remote.records("agent_config")}
    assert config == shipped_manifest().config

    # As another machine's deploy would, which sets no config itself.
    remote.put("agent_manifests", "afar", {"text": 'name = "afar"\nconfig = {far = 1}'})
    assert until(lambda: remote.records("agent_config", filter={"id": "far"}))[0]["value"] == 1


def test_a_program_can_neither_write_a_manifest_nor_delete_its_trigger(remote):
    until(lambda: shown(remote).get("tick"))
    manifests, triggers = remote.address("agent_manifests"), remote.address("agent_triggers")
    record = {"records": [{"id": "mine", "fields": {"text": MINE}}]}
    requests = [
        ("post", f"{remote.base}/upsert", manifests | record),
        ("post", "/v1/spaces/elsewhere/upsert", record | {"dataset": "t_agent_manifests"}),
        ("post", f"{remote.base}/delete-records", manifests | {"recordIds": ["mine"]}),
        ("delete", f"{remote.base}/objects/{manifests['objectId']}", None),
        ("post", f"{remote.base}/delete-records", triggers | {"recordIds": ["tick"]}),
    ]
    source = """
        def refusal(method, url, body):
            try:
                return effect(f"http.{method}", {"url": url, "json": body})
            except EffectError as error:
                return error.type

        def main(args):
            return [refusal(verb, args["store"] + path, body) for verb, path, body in args["all"]]
    """
    refusals = remote.value(source, args={"store": remote.store_url, "all": requests})
    assert refusals == ["forbidden"] * len(requests)


async def test_an_overlay_with_no_manifest_still_gets_a_failed_turn_logged(remote):
    programs = {"any@v1": read_shipped().programs["any@v1"]}  # no loop, and no history@v1
    settings = load_settings(remote.folder / "anybao.toml")
    async with open_client(settings, create=False) as client:
        await Deployer(client, await find_space(client, "agent")).deploy(Repo(programs, {}, None))
    remote.say("anyone there?")
    (turn,) = until(lambda: remote.records("agent_turns"))
    assert (turn["userText"], turn["llm"]) == ("anyone there?", {"stopReason": "error"})
    assert turn["replies"][0].startswith("I could not finish")


def test_a_run_with_no_store_has_the_shipped_defaults_and_its_folders(tmp_path):
    write(tmp_path, MINE + "[config]\ncity = 'Oslo'")
    source = 'def main(args): return [effect("config.get", {"key": k})["value"] for k in args]'
    (tmp_path / "programs/show@v1.py").write_text(source)
    done = cli("run", "show@v1", "--args", '["city", "llm.tier.vision"]', folder=tmp_path)
    assert json.loads(done.stdout)["value"] == [
        "Oslo",
        shipped_manifest().config["llm.tier.vision"],
    ]

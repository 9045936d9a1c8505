"""Everyday clients, unchanged, against servers on loopback."""

import json
import os
import shutil
import socket
import socketserver
import tempfile
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest

from tests.support import ordinary_user
from tests.support.server import COMMAND, refused, start_server
from tests.support.web import Api, Issuer, PrivateRegistry, listening, splice

KEY = "plum-7731-quince"
WEATHER_HOST = "api.weather.test"
URL = f"https://{WEATHER_HOST}/echo"
HEADERS = '{"X-Key": {{KEY}}}'

# Looks through all that the step can read. It is given the key in hex and reversed, so it never holds it.
SEARCH = """
import glob, re, sys
def everything():
    for process in glob.glob("/proc/[0-9]*"):
        try:
            with open(f"{process}/maps") as maps, open(f"{process}/mem", "rb", 0) as memory:
                for start, end in re.findall(r"(?m)^(\\w+)-(\\w+) rw", maps.read()):
                    try:
                        memory.seek(int(start, 16))
                        yield memory.read(int(end, 16) - int(start, 16))
                    except OSError:
                        pass
        except OSError:
            pass
    for folder in ("/work", "/home/step", "/tmp", "/step", "/dev/shm", "/etc", "/opt/sealrun"):
        for path in [*glob.glob(f"{folder}/*"), *glob.glob(f"{folder}/*/*"), *glob.glob("/proc/*/environ")]:
            try:
                yield open(path, "rb").read()
            except OSError:
                pass
patterns = ["".join(f"\\\\x{code:02x}" for code in json.loads(each)).encode() for each in sys.argv[1:]]
found = [False] * len(patterns)
for data in everything():
    found = [was or bool(re.search(pattern, data)) for was, pattern in zip(found, patterns)]
print(json.dumps(found))
"""
CLIENTS = {
    "requests": ("python", f"import requests\nreply = requests.get('{URL}', headers={HEADERS}).text"),
    "httpx": ("python", f"import httpx\nreply = httpx.get('{URL}', headers={HEADERS}).text"),
    "urllib": (
        "python",
        "import urllib.request as r\n"
        f"reply = r.urlopen(r.Request('{URL}', headers={HEADERS})).read().decode()",
    ),
    "node": ("javascript", f"const reply = await (await fetch('{URL}', {{headers: {HEADERS}}})).text();"),
    "axios": (
        "javascript",
        "import axios from 'axios';\n"
        f"const reply = JSON.stringify((await axios('{URL}', {{headers: {HEADERS}}})).data);",
    ),
    "curl": ("shell", f'reply=$(curl -sSf -H "X-Key: {{{{KEY}}}}" {URL})'),
}
# Each leaves `reply` in memory, and runs the search from the process that holds it.
ENDINGS = {
    "python": """
import subprocess
found = subprocess.check_output(["python", "-c", *params["search"]])
__sim_result__ = [reply, json.loads(found), {{KEY}}]""",
    "javascript": """
import { execFileSync } from "node:child_process";
return [reply, JSON.parse(execFileSync("python", ["-c", ...params.search])), {{KEY}}];""",
    "shell": """
mapfile -d '' search < <(jq --raw-output --join-output '.[] + "\\u0000"' <<<"$INPUT_SEARCH")
found=$(python -c "${search[@]}")
echo "__SIM_RESULT__=$(jq -cn --arg r "$reply" --arg k "$KEY" "[\\$r, $found, \\$k]")\"""",
}


@pytest.fixture(scope="module")
def issuer(tmp_path_factory):
    return Issuer(tmp_path_factory.mktemp("issuer"))


@pytest.fixture(scope="module")
def weather(issuer):
    with listening(Api, issuer.context(WEATHER_HOST)) as server:
        yield server


@pytest.fixture(scope="module")
def postgres(postgres_url):
    """The tests' PostgreSQL has only a Unix socket, so this gives it a port."""
    parts = urlsplit(postgres_url.reveal())
    options = parse_qs(parts.query)

    class Bridge(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.socket(socket.AF_UNIX) as database:
                database.connect(f"{options['host'][0]}/.s.PGSQL.{options.get('port', [5432])[0]}")
                splice(self.request, database)

    with listening(Bridge) as server:
        yield server.port, f"postgresql://{parts.netloc}db.test/postgres"


@pytest.fixture(scope="module")
def online(tmp_path_factory, issuer, weather, postgres):
    hosts = (
        f"{WEATHER_HOST}:443=127.0.0.1:{weather.port}",
        f"db.test:5432=127.0.0.1:{postgres[0]}",
        "host.test=127.0.0.1",
    )
    arguments = (f"--egress-host={each}" for each in hosts)
    with start_server(
        tmp_path_factory.mktemp("online") / "data", *arguments, egress_ca_bundle=issuer.bundle
    ) as server:
        server.call("PutSecret", name="KEY", value=KEY, allowed_hosts=[WEATHER_HOST], allow_in_url=True)
        yield server


def test_a_saved_tool_asks_for_the_weather_with_a_sealed_key(online, weather):
    parameters = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    schema = {
        "type": "function",
        "function": {"name": "get_weather", "description": "Now.", "parameters": parameters},
    }
    code = """
const key = {{KEY}};
const reply = await fetch(`https://api.weather.test/data/2.5/weather?q=${encodeURIComponent(city)}&appid=${key}`);
if (!reply.ok) throw new Error(`No weather: ${reply.status}`);
const { main, weather } = await reply.json();
return { temperature: main.temp, sky: weather[0].description, keyLength: key.length };"""
    online.call("PutTool", schema_json=json.dumps(schema), code=code)
    outcome = online.call("CallTool", name="get_weather", arguments_json='{"city": "São Paulo"}').outcome
    assert json.loads(outcome.result.json) == {"temperature": 21.5, "sky": "clear sky", "keyLength": 39}
    assert weather.seen[-1].target == f"/data/2.5/weather?q=S%C3%A3o%20Paulo&appid={KEY}"
    assert [(each.host, each.port, each.refusal) for each in outcome.hosts] == [(WEATHER_HOST, 443, "")]


@pytest.mark.parametrize("client", CLIENTS)
def test_the_key_reaches_its_host_and_is_nowhere_in_the_sandbox(online, weather, client):
    language, code = CLIENTS[client]
    weather.seen.clear()
    # Only the reply has the second text, so finding it shows that the search sees the client's memory.
    sought = [json.dumps(list(each.encode())) for each in (KEY, '"x-key":')]
    dependencies = ["requests", "httpx"] if client in ("requests", "httpx") else []
    inputs = {"search": [f"import json{SEARCH}", *sought]}
    reply, found, stand_in = online.run(
        code + ENDINGS[language], language, inputs=inputs, dependencies=dependencies
    ).result
    assert [each.headers["x-key"] for each in weather.seen] == [KEY]
    assert json.loads(reply)["headers"]["x-key"] == stand_in != KEY
    assert found == [False, True]


def test_an_ordinary_users_server_seals_too(issuer, weather, monkeypatch):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o755)
        bundle, data = shutil.copy(issuer.bundle, folder), Path(folder, "data")
        data.mkdir(mode=0o700)
        if os.geteuid() == 0:
            monkeypatch.setattr("tests.support.server.COMMAND", ordinary_user.wrap(COMMAND, folder)[0])
            os.chown(data, ordinary_user.NOBODY, ordinary_user.NOBODY)
        published = f"--egress-host={WEATHER_HOST}:443=127.0.0.1:{weather.port}"
        with start_server(data, published, egress_ca_bundle=bundle) as server:
            server.call("PutSecret", name="KEY", value=KEY, allowed_hosts=[WEATHER_HOST])
            ran = server.run(f'curl -sSf -H "X-Key: $KEY" {URL}/ordinary', "shell")
        assert ran.status == "succeeded" and (data / "admin-token").stat().st_uid != 0, ran.stderr
    assert (weather.seen[-1].target, weather.seen[-1].headers["x-key"]) == ("/echo/ordinary", KEY)


def test_psql_needs_no_proxy(online, postgres):
    ran = online.run('psql -Atc "select 6 * 7" "$INPUT_URL"', "shell", inputs={"url": postgres[1]})
    assert ran.stdout == "42\n", ran.stderr


def test_the_server_itself_is_out_of_reach(online):
    port = online.address.rpartition(":")[2]
    for language, code in (
        ("javascript", "await fetch('http://host.test:%s/')"),
        ("shell", ": </dev/tcp/host.test/%s"),
    ):
        ran = online.run(code % port, language)
        assert ran.status == "failed" and "own listeners" in ran.outcome.hosts[0].refusal


def test_a_step_can_only_narrow_its_tenants_policy(online):
    tenant = online.new_tenant(network={"deny_hosts": ["*.weather.test"]})
    ran = tenant.run(f"curl -sS {URL}", "shell", network={"allow_hosts": [WEATHER_HOST]})
    assert (ran.status, ran.outcome.hosts[0].refusal) == (
        "failed",
        "the tenant's deny_hosts has *.weather.test",
    )
    with refused("INVALID_ARGUMENT"):
        tenant.run("return 1", network={"allow_hosts": [URL]})


def test_pip_and_npm_install_into_a_session_through_the_operators_registry(tmp_path):
    password = PrivateRegistry.PASSWORD
    with listening(PrivateRegistry) as registry:
        place = f"127.0.0.1:{registry.port}"
        settings = {
            "pip_index_url": f"http://ann:{password}@{place}/pypi",
            "npm_registry": f"http://{place}/npm",
        }
        with start_server(tmp_path / "data", npm_token=password, **settings) as server:
            with server.session() as session:
                ran = server.run(
                    "python -m pip install plum && npm install @fruit/pear && env", "shell", session=session
                )
                assert ran.status == "succeeded" and password not in ran.stdout + ran.stderr, ran.stderr
                use = """python -c 'import plum; print(plum.WORD)'; node -p 'require("@fruit/pear").word'"""
                assert server.run(use, "shell", session=session).stdout == "plum\n@fruit/pear\n"
            assert server.run(use, "shell").stdout == ""

"""What the policy point costs: the same client and loopback server, from a step and directly, in turns.

Run it from the checkout: .venv/bin/python -m bench.network
"""

import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from tests.support.server import start_server
from tests.support.web import Handler, Issuer, listening

ROUNDS = 5
REQUESTS = 100
MEGABYTES = 200
KEY = "plum-7731-quince-0042"
BLOCK = random.Random(0).randbytes(1_000_000)

# Each gives the median milliseconds of a request.
PYTHON = """
import http.client, ssl, statistics, time, urllib.parse
url = urllib.parse.urlsplit(params["url"])
options = {"context": ssl.create_default_context()} if url.scheme == "https" else {}
connection = getattr(http.client, url.scheme.upper() + "Connection")(url.netloc, **options)
times = []
for _ in range(params["count"]):
    start = time.perf_counter()
    connection.request("GET", "/", headers={"X-Key": key})
    assert connection.getresponse().read() == b"{}"
    if not params["reuse"]:
        connection.close()
    times.append(1000 * (time.perf_counter() - start))
__sim_result__ = statistics.median(times)
"""
JAVASCRIPT = """
const times = [];
for (let batch = 0; batch < params.count / 10; batch++) {
  const start = performance.now();
  for (let each = 0; each < 10; each++) await (await fetch(params.url, { headers: { "x-key": key } })).json();
  times.push((performance.now() - start) / 10);
}
return times.sort((a, b) => a - b)[times.length >> 1];
"""
CURL = """curl -sSf -o /dev/null -w '%{speed_download}' -H "X-Key: $KEY" "$INPUT_URL"large"""


class Content(Handler):
    wbufsize = -1

    def answer(self, path, query):
        if path == "/large":
            self.reply(content_length=MEGABYTES * len(BLOCK))
            self.wfile.writelines([BLOCK] * MEGABYTES)
        else:
            self.reply(b"{}")


class Clients:
    """Each method measures in a step if it is given a tenant, and otherwise on the host."""

    def __init__(self, bundle):
        self._environment = {"PATH": os.environ["PATH"], "KEY": KEY}
        self._environment |= dict.fromkeys(
            ("SSL_CERT_FILE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"), str(bundle)
        )

    def _direct(self, *command, **variables):
        return float(subprocess.check_output(command, env=self._environment | variables))

    def python(self, tenant, url, reuse):
        params = {"url": url, "count": REQUESTS, "reuse": reuse}
        if tenant:
            return tenant.run("key = {{KEY}}" + PYTHON, "python", inputs=params).result
        return self._direct(
            sys.executable, "-c", f"key, params = {KEY!r}, {params}{PYTHON}print(__sim_result__)"
        )

    def fetch(self, tenant, url):
        params = {"url": url, "count": REQUESTS}
        if tenant:
            return tenant.run("const key = {{KEY}};" + JAVASCRIPT, inputs=params).result
        call = f"(async (key, params) => {{{JAVASCRIPT}}})('{KEY}', {json.dumps(params)}).then(console.log)"
        return self._direct("node", "-e", call)

    def download(self, tenant, url):
        if tenant:
            return float(tenant.run(CURL, "shell", inputs={"url": url}).stdout) / 1e6
        return self._direct("sh", "-c", CURL, INPUT_URL=url) / 1e6


def compare(measure, tenant, scheme, ports):
    """The medians of direct and of a step's rounds."""
    direct_url, url = (
        f"{scheme}://{host}:{port}/" for host, port in zip(("localhost", "api.test"), ports, strict=True)
    )
    rounds = [(measure(None, direct_url), measure(tenant, url)) for _ in range(ROUNDS)]
    return [statistics.median(side) for side in zip(*rounds, strict=True)]


def main(folder):
    issuer = Issuer(folder)
    clients = Clients(issuer.bundle)
    with (
        listening(Content) as plain,
        listening(Content, issuer.context("localhost")) as direct_tls,
        listening(Content, issuer.context("api.test")) as tls,
        start_server(
            folder / "data", "--egress-host=api.test=127.0.0.1", egress_ca_bundle=issuer.bundle
        ) as server,
    ):
        sealing = server.new_tenant()
        server.call("PutSecret", name="KEY", value=KEY)
        sealing.call("PutSecret", name="KEY", value=KEY, allowed_hosts=["api.test"])
        ways = {
            "HTTP": (server, "http", (plain.port, plain.port)),
            "HTTPS": (server, "https", (direct_tls.port, tls.port)),
            "HTTPS, sealed": (sealing, "https", (direct_tls.port, tls.port)),
        }
        cases = {
            "Python, open connection (ms)": partial(clients.python, reuse=True),
            "Python, new connection (ms)": partial(clients.python, reuse=False),
            "Isolate's fetch, against Node's (ms)": clients.fetch,
            f"curl, {MEGABYTES} MB (MB/s)": clients.download,
        }
        print(f"{os.cpu_count()} CPUs, load {os.getloadavg()[0]:.1f}; medians of {ROUNDS} rounds\n")
        print("| Case | Way | Direct | From a step | Difference | Ratio |\n|---|---|--:|--:|--:|--:|")
        for case, measure in cases.items():
            for way, arguments in ways.items():
                direct, step = compare(measure, *arguments)
                digits = 0 if direct > 50 else 2
                figures = f"{direct:.{digits}f} | {step:.{digits}f} | {step - direct:+.{digits}f}"
                print(f"| {case} | {way} | {figures} | {step / direct:.2f} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chmod(scratch, 0o711)
        main(Path(scratch))

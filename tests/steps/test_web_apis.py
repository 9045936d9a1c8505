"""The web's APIs give the same answers in an isolate as on Node, and those are the standards' answers."""

import pytest

from tests.support.server import start_server
from tests.support.web import Api, listening

ENDINGS = {"isolate": "", "node": "\nimport 'node:os'"}

# Each is the body of an async function, and what it returns. What it throws counts as its name.
SNIPPETS = [
    ('return new URL("file://nas/D:/x").href', "file://nas/D:/x"),
    (
        'return new URL("HTTP://Bücher.Test:80/a/../%7e?q=é#é").href',
        "http://xn--bcher-kva.test/%7e?q=%C3%A9#%C3%A9",
    ),
    ('try { new URL("nope") } catch (e) { return [e.message, e.code] }', ["Invalid URL", "ERR_INVALID_URL"]),
    (
        'const u = URL.parse("a:b"); return [u instanceof URL, u.constructor === URL, URL.name]',
        [True, True, "URL"],
    ),
    ('class Link extends URL {}; return new Link("a:b") instanceof Link', True),
    (
        'const p = new URLSearchParams("b=%ff&a=1+2"); p.sort(); return [`${p}`, p.size]',
        ["a=1+2&b=%EF%BF%BD", 2],
    ),
    ('return new TextDecoder("latin1").decode(Uint8Array.of(0x80, 0xe9, 0x93))', "€é“"),
    ('return new TextDecoder("euc-kr").decode(Uint8Array.of(0x8c, 0x63))', "똠"),
    ('return new TextDecoder("iso-8859-16").decode(Uint8Array.of(0xaa))', "Ș"),
    ('new TextDecoder("utf-8", { fatal: true }).decode(Uint8Array.of(255))', "TypeError"),
    ('new TextDecoder("klingon")', "RangeError"),
    (
        """const bytes = new Blob([Uint8Array.of(0x80)]).stream();
        for await (const text of bytes.pipeThrough(new TextDecoderStream("cp1252"))) return text""",
        "€",
    ),
    ('atob("a")', "InvalidCharacterError"),
    (
        'return [Buffer.from("ÿ?>").toString("base64url"), `${Buffer.from("w78_Pg", "base64url")}`]',
        ["w78_Pg", "ÿ?>"],
    ),
    (
        'return [`${Buffer.from(" YW\\nJj!ZA=x", "base64")}`, Buffer.from("61626zz", "hex").length]',
        ["abcd", 2],
    ),
    ("return Buffer.from([0xf0, 0x9f, 0x41, 0xef, 0xbb, 0xbf]).toString()", "\ufffdA\ufeff"),
    ('return Buffer.concat([Buffer.from("é"), Buffer.alloc(1, 65)]).subarray(1).toString("latin1")', "©A"),
    ('return [Buffer.byteLength("é🙂"), Buffer.from("a") instanceof Uint8Array]', [6, True]),
    ('return JSON.stringify(Buffer.from("a"))', '{"type":"Buffer","data":[97]}'),
    ('const b = new Blob(["hé", new Blob(["llo"])], { type: "A/B" }); return [b.size, b.type]', [6, "a/b"]),
    ('return [...(await new Blob(["abcd"]).slice(1, -1).bytes())]', [98, 99]),
    (
        """const blob = new Blob(["hi"]), error = new RangeError("r", { cause: 1 });
        const copy = structuredClone({ a: [blob], m: new Map([[1, blob]]), error, holes: [, 1] });
        return [await copy.a[0].text(), copy.a[0] === copy.m.get(1), copy.error.cause, 0 in copy.holes]""",
        ["hi", True, 1, False],
    ),
    (
        """const bytes = Uint8Array.of(1, 2), copy = structuredClone(bytes, { transfer: [bytes.buffer] });
        return [bytes.length, [...copy]]""",
        [0, [1, 2]],
    ),
    ("structuredClone({ f() {} })", "DataCloneError"),
    ("structuredClone({ get a() { throw new RangeError() } })", "RangeError"),
    (
        'const e = new DOMException("m", "NotFoundError"); return [e.code, e instanceof Error, `${e}`]',
        [8, True, "NotFoundError: m"],
    ),
    (
        """const target = new EventTarget(), seen = [];
        target.addEventListener("x", (e) => { seen.push(e.detail); e.preventDefault() }, { once: true });
        const send = () => target.dispatchEvent(new CustomEvent("x", { detail: 1, cancelable: true }));
        return [send(), send(), seen]""",
        [False, True, [1]],
    ),
    (
        """const control = new AbortController(), signal = AbortSignal.any([control.signal]);
        let type; signal.onabort = (event) => (type = event.type); control.abort("why");
        return [type, signal.reason]""",
        ["abort", "why"],
    ),
    ('new Headers({ "a b": "1" })', "TypeError"),
    ('new Response("", { status: 99 })', "RangeError"),
    ('const r = new Response("x"); r.body.getReader(); return r.bodyUsed', False),
    (
        """const form = new FormData(); form.append("f", new File(["é"], "a.txt"));
        const file = (await new Request("http://a.test", { method: "POST", body: form }).formData()).get("f");
        return [file.name, await file.text()]""",
        ["a.txt", "é"],
    ),
    (
        """const through = (format) => new Response(new Blob(["ab".repeat(1e5)]).stream()
          .pipeThrough(new CompressionStream(format)).pipeThrough(new DecompressionStream(format))).text();
        return (await Promise.all(["gzip", "deflate", "deflate-raw"].map(through))).map((t) => t.length)""",
        [200_000] * 3,
    ),
    (
        """const stream = new Blob(["no"]).stream().pipeThrough(new DecompressionStream("gzip"));
        return new Response(stream).text().catch((error) => error.code)""",
        "Z_DATA_ERROR",
    ),
    (
        """const { readable, writable } = new CompressionStream("gzip"), writer = writable.getWriter();
        writer.write(Uint8Array.of(97).buffer); writer.close();
        return new Response(readable.pipeThrough(new DecompressionStream("gzip"))).text()""",
        "a",
    ),
    (
        'await ReadableStream.from([5]).pipeThrough(new CompressionStream("gzip")).getReader().read()',
        "TypeError",
    ),
    ('await new Response("x").body.cancel(); return new URL("http://a.test/^GSPC").pathname', "/^GSPC"),
    (
        """const reader = new Blob([]).stream().getReader({ mode: "byob" });
        return (await reader.read(new Uint8Array(1))).done""",
        True,
    ),
    (
        """const names = ["Blob", "Buffer", "DOMException", "Event", "FormData", "Headers", "ReadableStream",
          "Request", "Response", "TextDecoder", "URLSearchParams", "CompressionStream"];
        return names.filter((name) => globalThis[name].name !== name)""",
        [],
    ),
    ("crypto.getRandomValues(new Float32Array(1))", "TypeMismatchError"),
    ('await crypto.subtle.digest("MD5", new Uint8Array())', "NotSupportedError"),
    (
        "const t = performance.now(); while (performance.now() === t); return performance.now() > t",
        True,
    ),
]

# `api` is the test's server.
FETCHES = [
    (
        """const { headers } = await (await fetch(`${api}/`, { method: "POST", body: "x" })).json();
        const names = ["user-agent", "accept-encoding", "content-type", "content-length"];
        return names.map((name) => headers[name])""",
        ["node", "gzip, deflate", "text/plain;charset=UTF-8", "1"],
    ),
    (
        """const r = await fetch(`${api}/`), { headers } = r; await r.text();
        return [r instanceof Response, r.body.locked, r.bodyUsed, r.headers === headers,
          r.constructor.name]""",
        [True, True, True, True, "Response"],
    ),
    (
        """const inputs = [api, `${api}?a[]=(1)`, `${api}/a/%2e%2E/é?b c#d`, new URL("/^", api)];
        return Promise.all(inputs.map(async (input) => (await (await fetch(input)).json()).target))""",
        ["/", "/?a[]=(1)", "/%C3%A9?b%20c", "/^"],
    ),
    ("const r = await fetch(`${api}/`); await r.json(); await r.json()", "TypeError"),
    ('(await fetch(`${api}/`)).headers.set("a", "b")', "TypeError"),
    (
        """const r = await fetch(`${api}/zeros?size=300000`), copy = r.clone();
        return [(await r.blob()).size, (await copy.arrayBuffer()).byteLength]""",
        [300_000, 300_000],
    ),
    ('return (await fetch(`${api}/`, { method: "HEAD" })).body', None),
    ("return (await (await fetch(`${api}/compressed?as=gzip&size=1000&cut=1`)).bytes()).length", 1000),
    (
        """return (await fetch(`${api}/cut`)).text().catch((e) => [e.name, e.message, e.cause.code])""",
        ["TypeError", "terminated", "UND_ERR_SOCKET"],
    ),
    (
        """const error = await fetch("http://other.test/").catch((error) => error);
        return [error.name, error.message, error.cause.message.includes("other.test")]""",
        ["TypeError", "fetch failed", True],
    ),
    (
        """const error = await fetch("http://api.test:1234/").catch((error) => error);
        return [error.cause.code, error.cause.message.includes("api.test")]""",
        ["ECONNREFUSED", True],
    ),
    (
        """const control = new AbortController(), { signal } = control;
        const reader = (await fetch(`${api}/zeros?size=900000000`, { signal })).body.getReader();
        await reader.read(); control.abort(); await reader.read()""",
        "AbortError",
    ),
    (
        """const body = new Blob(["abc"]).stream(), headers = { "content-length": "3" };
        const r = await fetch(`${api}/`, { method: "PUT", body, headers, duplex: "half" });
        return (await r.json()).body""",
        "abc",
    ),
    (
        """const all = await Promise.all(Array.from({ length: 20 }, () => fetch(`${api}/zeros?size=400000`)));
        let size = 0; for (const r of all.reverse()) size += (await r.arrayBuffer()).byteLength;
        return size""",
        8_000_000,
    ),
    (
        """const r = await fetch("data:text/x;base64,w6k=#a");
        return [r.headers.get("content-type"), await r.text()]""",
        ["text/x", "é"],
    ),
    ('await fetch(`${api}/zeros?size=1`, { integrity: "sha256-AAAA" })', "TypeError"),
]


def answers(server, cases, ending, **fields):
    """Runs all the cases in one step. Gives each one's answer by its code."""
    functions = ",\n".join(f"async () => {{ {code} }}" for code, _ in cases)
    code = f"""const {{ api }} = params, answers = [typeof process];
        for (const run of [{functions}]) answers.push(await run().catch((error) => error.name));
        return answers"""
    ran = server.run(code + ENDINGS[ending], **fields)
    assert ran.status == "succeeded", ran.error
    assert ran.result[0] == ("object" if ending == "node" else "undefined")
    return {code: answer for (code, _), answer in zip(cases, ran.result[1:], strict=True)}


@pytest.fixture(scope="module")
def api():
    with listening(Api) as api:
        yield api


@pytest.fixture(scope="module")
def networked(tmp_path_factory, api):
    data_dir = tmp_path_factory.mktemp("networked") / "data"
    with start_server(data_dir, "--egress-host", f"api.test=127.0.0.1:{api.port}") as server:
        yield server


@pytest.fixture
def online(api):
    return {"inputs": {"api": f"http://api.test:{api.port}"}, "network": {"allow_hosts": ["api.test"]}}


@pytest.mark.parametrize("ending", ENDINGS)
def test_the_web_apis(networked, ending):
    assert answers(networked, SNIPPETS, ending) == dict(SNIPPETS)


@pytest.mark.parametrize("ending", ENDINGS)
def test_fetch(networked, online, ending):
    assert answers(networked, FETCHES, ending, **online) == dict(FETCHES)


@pytest.mark.parametrize("case", [0, 1, 3, 5])
def test_a_response_is_the_same_before_its_class_is_loaded(networked, online, case):
    assert answers(networked, [FETCHES[case]], "isolate", **online) == dict([FETCHES[case]])


def test_any_number_of_requests_may_wait_and_be_aborted(networked, online):
    code = """const control = new AbortController(), { signal } = control;
        const ask = (options) => fetch("http://other.test/", options).catch((error) => error.name);
        const aborted = Array.from({ length: 2500 }, () => ask({ signal }));
        const refused = Array.from({ length: 300 }, () => ask());
        control.abort();
        return [new Set(await Promise.all(aborted)), new Set(await Promise.all(refused))]"""
    assert networked.run(code, **online).result == [["AbortError"], ["TypeError"]]


def test_objects_are_shown_alike(networked):
    code = """console.log(new URL("http://a.test/?b=1"), Buffer.from("ab"), new Blob(["a"]));
        console.log(new Headers({ a: "1" }), new AbortController());
        console.log(new ReadableStream(), new Response("x"))"""
    isolate, node = (networked.run(code + ending).stdout for ending in ENDINGS.values())
    assert isolate == node
    assert "<Buffer 61 62>" in isolate


def test_replacing_a_global_breaks_no_other_api(networked):
    code = """globalThis.URL = globalThis.ReadableStream = globalThis.TextEncoder = globalThis.Buffer = null;
        return new Request("http://a.test", { method: "POST", body: "é" }).text()"""
    assert networked.run(code).result == "é"


def test_a_body_larger_than_the_isolate_streams_through_it(networked, online):
    code = """let size = 0;
        for await (const chunk of (await fetch(`${params.api}/zeros?size=80000000`)).body)
          size += chunk.length;
        return size"""
    assert networked.run(code, limits={"memory_bytes": 32 << 20}, **online).result == 80_000_000

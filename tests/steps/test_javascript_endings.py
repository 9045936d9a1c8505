"""A JavaScript step ends when its work does, and no later: the same in an isolate and on Node."""

import pytest

from tests.support.server import start_server
from tests.support.web import Api, listening

# On the last line, so that it moves no other.
RUNTIMES = {"isolate": "", "node": "\nimport 'node:os'"}
SLEEP = "const sleep = (ms, value) => new Promise((resolve) => setTimeout(resolve, ms, value));"
# Whatever wrongly holds a step lasts longer than this, and so makes it time out.
LIMITS = {"timeout": {"seconds": 20}}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    data_dir = tmp_path_factory.mktemp("endings") / "data"
    with (
        listening(Api) as api,
        start_server(data_dir, "--egress-host", f"api.test=127.0.0.1:{api.port}") as server,
    ):

        def run(code, limits=LIMITS, **fields):
            code = code.replace("API", f"http://api.test:{api.port}")
            return server.run(SLEEP + code, limits=limits, **fields)

        run.api = api
        yield run


@pytest.fixture(params=RUNTIMES.values(), ids=RUNTIMES)
def ending(request):
    return request.param


WAITED_FOR = {
    "functions, methods and chains": """
        let left = 6;
        const done = () => --left || console.log("done");
        async function main() { "use strict"; await sleep(5); await fetch("API/"); done() }
        main();
        [1].forEach(async (n) => done(8 /await sleep(10, n)));
        new (class { async go() { for await (const _ of [sleep(15)]) done() } })().go();
        sleep(5).then(() => sleep(15)).then(done);
        sleep(25).then(() => { throw 1 }).catch(done);
        (async () => { var f; function f() {} await sleep(30); done() })();
        return 1""",
    "a timer, when nothing is returned": "setTimeout(() => setTimeout(console.log, 5, 'done'), 5)",
    "an immediate": "setImmediate(() => setImmediate(console.log, 'done')); return 1",
    "an interval that a function awaits": """
        (async () => { await new Promise((r) => setInterval(r, 20)); console.log("done") })(); return 1""",
    "work beside a race": """
        const slow = sleep(1e5);
        (async () => { await sleep(40); console.log("done") })();
        return Promise.race([slow, sleep(1, 1)])""",
    "what a winner started": """
        async function audit() { await sleep(30); console.log("done") }
        const load = async (ms) => { await sleep(ms); audit() };
        return (await Promise.race([1, 1e5].map(load)), 1)""",
    "a loser that is awaited after all": """
        (async () => {
          const jobs = [sleep(1), sleep(30)];
          await Promise.race(jobs); await Promise.all(jobs); await sleep(5); console.log("done");
        })(); return 1""",
    "a refreshed timer": """
        const timer = setTimeout(console.log, 5, "done").unref();
        clearTimeout(+setTimeout(console.log, 1, "cleared"));
        if (!timer.hasRef()) timer.refresh().ref()""",
}


@pytest.mark.parametrize("code", WAITED_FOR.values(), ids=WAITED_FOR)
def test_work_is_waited_for(run, ending, code):
    ran = run(code + ending)
    assert (ran.status, ran.stdout, ran.warnings) == ("succeeded", "done\n", [])


LINGERING = {
    "timers": "setTimeout(() => {}, 1e5); setInterval(() => {}, 1); sleep(1e5); return 1",
    "signals and unreferenced timers": """
        setTimeout(() => {}, 1e5).unref(); setInterval(() => {}, 1);
        await fetch("API/", { signal: AbortSignal.timeout(1e5) })""",
    "losers": """
        async function retry() { for (;;) try { await sleep(2); throw 1 } catch { await sleep(2) } }
        const guard = new Promise((_, reject) => setTimeout(reject, 1e5));
        guard.then(() => {}).catch(() => {});
        const hung = async () => (await fetch("API/hang")).text();
        await Promise.race([guard, retry(), hung(), fetch("API/hang").then((r) => r.text()), sleep(30)]);
        await Promise.any([Promise.reject(1), ...[1e5, 1].map(async (ms) => await sleep(ms))])""",
    "ticks that overlap": "setInterval(async () => { await sleep(30) }, 5); await sleep(20); return 1",
}


@pytest.mark.parametrize("code", LINGERING.values(), ids=LINGERING)
def test_what_lingers_holds_nothing(run, ending, code):
    ran = run(code + ending)
    assert (ran.status, ran.warnings) == ("succeeded", [])


def test_a_request_that_nobody_awaits_is_made(run, ending):
    run.api.seen.clear()
    assert run("fetch('API/lone', { method: 'POST', body: 'b' }); return 1" + ending).result == 1
    assert [(each.target, each.body) for each in run.api.seen] == [("/lone", b"b")]


def test_the_result_is_written_after_the_work(run, ending):
    code = "const all = []; [1, 2].forEach(async (n) => all.push(await sleep(n, n))); return all"
    assert run(code + ending).result == [1, 2]


def test_an_error_in_unawaited_work_fails_the_step(run, ending):
    ran = run("async function main() {\n  await sleep(5);\n  throw 'no'\n}\nmain(); return 1" + ending)
    assert (ran.status, ran.error.message, ran.error.line) == ("failed", '"no"', 3)


def test_a_function_that_can_never_finish_is_named(run, ending):
    ran = run("(async () => {\n  await new Promise(() => {}) })(); return 1" + ending)
    assert ran.result == 1
    assert [(each.reason, each.line) for each in ran.outcome.warnings] == [("UNSETTLED_PROMISE", 2)]


def test_a_function_shows_its_text_as_written(run, ending):
    function = "async (a) => { await a.then(f); throw a }"
    assert run(f"return `${{{function}}}`" + ending).result == function


ECHO = """const net = require("net");
    const server = net.createServer((peer) =>
      peer.on("data", (data) => setTimeout(() => peer.write(data), 30)));
    await new Promise((resolve) => server.listen(0, "127.0.0.1", resolve));
    const socket = net.connect(server.address().port, "127.0.0.1");
    socket.on("data", (data) => console.log(`${data}`));
"""
ON_NODE = {
    "callbacks of files, zlib and crypto": """
        const fs = require("fs");
        require("zlib").gzip("done", (_, packed) => fs.writeFile("a.gz", packed, () =>
          require("crypto").pbkdf2("a", "b", 2e4, 8, "sha1", () =>
            fs.createReadStream("a.gz").pipe(require("zlib").createGunzip())
              .on("data", (text) => console.log(`${text}`)))));
        return 1""",
    "an http request": """
        require("http").get("API/zeros?size=5000000", (reply) =>
          reply.resume().on("end", () => console.log("done")));
        return 1""",
    "a download that is piped": """
        const { body } = await fetch("API/zeros?size=5000000");
        require("stream").Readable.fromWeb(body).pipe(require("fs").createWriteStream("a"))
          .on("finish", () => console.log("done"));
        return 1""",
    "a socket that awaits a reply": ECHO + "socket.write('done'); return 1",
    "no idle socket": ECHO + "socket.write('done'); await require('events').once(socket, 'data')",
    "no reply that is left unread": """
        await new Promise((resolve) => require("http").get("API/zeros?size=50000000", resolve));
        await fetch("API/zeros?size=50000000"); console.log("done")""",
    "a child, when nothing is returned": """
        require("child_process").exec("sleep .05; echo done", (_, text) => process.stdout.write(text))""",
    "no child or worker, once a value is returned": """
        require("child_process").spawn("sleep", ["100"]);
        new (require("worker_threads").Worker)("setInterval(() => {}, 100)", { eval: true });
        console.log("done"); return 1""",
    "no loser of Node's own": """
        const { setTimeout } = require("timers/promises");
        const get = () => new Promise((resolve) => require("http").get("API/hang", resolve));
        console.log(await Promise.race([setTimeout(1e5), get(), setTimeout(30, "done")]))""",
    "the step's own handlers": """
        let left = 3;
        const handle = () => --left || console.log("done");
        process.on("uncaughtException", handle).on("unhandledRejection", handle);
        setTimeout(() => null.x, 5); Promise.reject(1); throw new Error("handled")""",
    "a handler of exceptions that is given a rejection": """
        process.removeAllListeners().on("uncaughtException", (error) => console.log(error.message));
        Promise.reject(new Error("done"))""",
    "a listener for beforeExit": "process.once('beforeExit', () => setTimeout(console.log, 5, 'done'))",
}


@pytest.mark.parametrize("code", ON_NODE.values(), ids=ON_NODE)
def test_node_waits_for(run, code):
    ran = run(code)
    assert (ran.status, ran.stdout, ran.warnings) == ("succeeded", "done\n", [])


def test_exit_codes_are_as_in_node(run):
    ran = run("sleep(5).then(() => { process.exitCode = 4 }); return 1")
    assert (ran.status, ran.outcome.exit_code) == ("failed", 4)
    assert run("sleep(5).then(() => process.exit(0)); sleep(1e5).then(() => {}); return 1").result == 1


@pytest.mark.parametrize(
    ("code", "line"),
    [
        ("function spin() {\n  for (;;);\n}\nawait sleep(1); spin()", 2),
        ("async function wait() {\n  await 1;\n  await sleep(1e5);\n}\nawait wait()", 3),
        ("clearTimeout(setTimeout(() => {}, 1e5));\nsetTimeout(() => {}, 1e5);\nsetTimeout(() => {}, 1)", 2),
    ],
)
def test_a_time_out_says_where_the_code_was(run, ending, code, line):
    run("return 1" + ending)  # So that the runtime's first start isn't part of the second below.
    ran = run(code + ending, {"timeout": {"seconds": 1}})
    assert (ran.status, ran.error.line, ran.stderr) == ("timed_out", line, "")

"""A short step's outcome doesn't wait for its process to go. Nothing may be lost for that."""

import pytest

from tests.support.processes import running_with
from tests.support.server import eventually
from tests.support.steps import long_sleep

NODE = "const fs = require('fs'), out = process.env.STEP_OUT;"


@pytest.fixture
def run(server):
    """Several times, as only a step in a ready sandbox is short."""

    def repeated(code, language, **fields):
        return [server.run(NODE * (language == "javascript") + code, language, **fields) for _ in range(4)]

    return repeated


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("python", "import atexit\natexit.register(print, 'last')\nprint('x' * 200_000)\nreturn 1"),
        (
            "javascript",
            "process.on('exit', () => console.log('last')); console.log('x'.repeat(2e5)); return 1",
        ),
    ],
)
def test_all_output_and_the_usage_arrive(run, language, code):
    for ran in run(code, language):
        assert (ran.result, ran.stdout) == (1, "x" * 200_000 + "\nlast\n")
        assert ran.outcome.usage.cpu_time.ToMicroseconds() > 0 < ran.outcome.usage.peak_memory_bytes


@pytest.mark.parametrize(
    ("language", "code"),
    [("python", "open({}, 'w').write('x' * {})"), ("javascript", "fs.writeFileSync({}, 'x'.repeat({}))")],
)
def test_files_are_still_returned_and_counted(run, language, code):
    path = "os.environ['STEP_OUT'] + '/a'" if language == "python" else "out + '/a'"
    assert {ran.outcome.files[0].size_bytes for ran in run(code.format(path, 3), language)} == {3}
    both = f"{code.format(repr('/tmp/a'), 700_000)};{code.format(repr('b'), 700_000)}"
    assert {ran.error.reason for ran in run(both, language, limits={"disk_bytes": 2**20})} == {"DISK_LIMIT"}


def test_an_exit_handler_can_still_fail_the_step(run):
    code = "process.on('exit', () => { process.exitCode = 3 }); return 1"
    assert {ran.outcome.exit_code for ran in run(code, "javascript")} == {3}


def test_a_step_that_claims_to_have_ended_is_killed(run):
    sleeper, mark = long_sleep()
    code = f"""
const child = require('child_process').spawn('bash', ['-c', {sleeper!r}]);
const command = fs.readFileSync('/proc/self/cmdline', 'utf8').split('\\0');
const channel = command[command.findIndex((word) => word.endsWith('/start.js')) + 1];
fs.writeSync(1, 'claiming');
fs.writeSync(+channel, Buffer.from('D\\0\\0\\0\\x02{{}}'));
await new Promise((resolve) => child.on('exit', resolve));"""
    for ran in run(code, "javascript", limits={"timeout": {"seconds": 2}}):
        # The claim is believed only within the step's first moments, which a busy machine can miss.
        assert ran.status in ("succeeded", "timed_out")
        assert ran.stdout == "claiming"
    eventually(lambda: not running_with(mark), 5)


def test_nodes_console_and_streams_keep_their_order(run):
    code = """
console.log(1); process.stdout.write('2\\n'); console.log(3);
const { write } = process.stdout;
process.stdout.write = (text) => write.call(process.stdout, `> ${text}`);
console.log(4);"""
    assert {ran.stdout for ran in run(code, "javascript")} == {"1\n2\n3\n> 4\n"}


def test_nodes_heap_is_sized_to_the_step(server):
    code = "return require('v8').getHeapStatistics().heap_size_limit"
    assert 256 * 2**20 <= server.run(code, limits={"memory_bytes": 256 * 2**20}).result < 512 * 2**20


@pytest.mark.parametrize(
    ("language", "code"),
    [
        (
            "javascript",
            """process.stdout;
require('child_process').execSync('python -c "import os; os.set_blocking(1, False)"', {stdio: 'inherit'});
console.log('x'.repeat(2e6)); process.stdout.write('x'.repeat(2e6) + '\\n');""",
        ),
        ("python", "os.set_blocking(1, False)\nfor _ in 'ab': print('x' * 2_000_000)"),
    ],
)
def test_no_output_is_lost_to_a_pipe_made_non_blocking(server, language, code):
    ran = server.run(code, language)
    assert (ran.result, [len(line) for line in ran.stdout.split()]) == (None, [2_000_000] * 2)


def test_nodes_console_outlasts_a_pipeline_into_stdout(server):
    code = "await require('stream/promises').pipeline(['a', 'é'], process.stdout); console.log('c')"
    ran = server.run(code)
    assert (ran.result, ran.stdout) == (None, "aéc\n")


def test_what_c_code_printed_is_flushed(run):
    code = "import ctypes\nctypes.CDLL(None).printf(b'from C')"
    assert {ran.stdout for ran in run(code, "python")} == {"from C"}

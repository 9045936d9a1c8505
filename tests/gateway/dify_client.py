"""Run by a Python that has graphon: executes the jobs on standard input, and prints what came of each."""

import json
import sys

from graphon.dsl.code_runtime import SandboxCodeExecutionError, SandboxCodeExecutor
from graphon.nodes.code.entities import CodeLanguage


def attempt(language, code, inputs):
    try:
        return SandboxCodeExecutor().execute(language=CodeLanguage(language), code=code, inputs=inputs)
    except SandboxCodeExecutionError as error:
        return str(error)


json.dump([attempt(*job) for job in json.load(sys.stdin)], sys.stdout)

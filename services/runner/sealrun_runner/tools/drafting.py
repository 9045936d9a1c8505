"""Has the model write a tool, and hands it back its faults to mend."""

from typing import Any

from sealrun.runner.v1 import tool_service_pb2 as pb
from sealrun.type.v1 import code_pb2
from sealrun_base.errors import Unavailable, invalid_field
from sealrun_base.identity import Call
from sealrun_runner.llm.chat import Reply, ToolDefinition, ToolResult
from sealrun_runner.llm.models import Models
from sealrun_runner.tools.checking import Checker, code_kind, listed
from sealrun_runner.tools.function import MAX_DESCRIPTION, dumps

_TRIES = 3
_INSTRUCTIONS = """\
You write a tool that other models will call. The user describes it. Call submit_tool once with the draft.

{code}

For an API key or any other credential write a placeholder such as {{{{WEATHER_API_KEY}}}}, bare or inside a \
string. It is bound to the saved secret of that name. Never make a credential a parameter, and never invent \
one. Keep the result small: a model reads it."""
_JAVASCRIPT = """\
The code is the body of an async {} function: use `await` and `return` at its top level. The arguments are \
in `params`. `fetch`, `URL` and `crypto` are there. `require` loads an npm package; prefer to need none."""
_CODE = {
    code_pb2.LANGUAGE_JAVASCRIPT: _JAVASCRIPT.format("JavaScript"),
    code_pb2.LANGUAGE_TYPESCRIPT: _JAVASCRIPT.format("TypeScript"),
    code_pb2.LANGUAGE_PYTHON: (
        "The code is Python. The arguments are in the dict `params`, and a top-level `return` gives the"
        " result. List any pip package that it imports under `dependencies`."
    ),
    code_pb2.LANGUAGE_SHELL: (
        "The code is Bash. An argument `city_name` is in $INPUT_CITY_NAME. To give the result, print a last"
        " line of `__SIM_RESULT__=` and then JSON."
    ),
}
_SUBMIT = ToolDefinition(
    "submit_tool",
    "Submit the draft. It is checked, and any faults come back to be mended.",
    {
        "type": "object",
        "properties": {
            "name": {"type": "string", "description": "In snake_case; at most 64 characters."},
            "description": {"type": "string", "description": "What the tool does, and when to call it."},
            "parameters": {"type": "object", "description": "A JSON Schema of type object; describe each."},
            "code": {"type": "string"},
            "dependencies": {"type": "array", "items": {"type": "string"}},
        },
        "required": ["name", "description", "parameters", "code"],
    },
)


def _draft(reply: Reply, language: code_pb2.Language.ValueType) -> pb.PutToolRequest | None:
    given: dict[str, Any] = next(
        (each.arguments or {} for each in reply.calls if each.name == _SUBMIT.name), {}
    )
    code = given.get("code")
    packages = given.get("dependencies") or []
    if not (isinstance(code, str) and isinstance(packages, list)):
        return None
    function = {key: given.get(key) for key in ("name", "description", "parameters")}
    return pb.PutToolRequest(
        schema_json=dumps({"type": "function", "function": function}),
        code=code,
        language=language,
        dependencies=map(str, packages),
    )


async def draft(
    models: Models, checker: Checker, call: Call, request: pb.DraftToolRequest
) -> pb.DraftToolResponse:
    if not 0 < len(request.description.strip()) <= MAX_DESCRIPTION:
        raise invalid_field("description", f"must be 1 to {MAX_DESCRIPTION:,} characters")
    language, _ = code_kind(request.language)
    instructions = _INSTRUCTIONS.format(code=_CODE[language])
    best = None
    async with models.chat(call.tenant, instructions, _SUBMIT) as chat:
        chat.tell(request.description)
        for _attempt in range(_TRIES):
            reply = await chat.ask(models.settings.model_reply_tokens)
            if (written := _draft(reply, language)) is None:
                if reply.cut_off:
                    problem = "Your reply was cut off. Write a shorter tool."
                else:
                    problem = f"Call {_SUBMIT.name} with a JSON object that fits its schema."
            else:
                checked = await checker.check(call, written)
                faults = listed(checked.faults)
                best = pb.DraftToolResponse(draft=written, faults=faults, warnings=checked.tool.warnings)
                if not faults:
                    break
                problem = "\n- ".join(["Mend these faults and submit it again:", *faults])
            if reply.calls:
                chat.answer([ToolResult(each.id, problem, is_error=True) for each in reply.calls])
            else:
                chat.tell(problem)
    if best is None:
        cause = " Its last reply was cut off; see SEALRUN_MODEL_REPLY_TOKENS." if reply.cut_off else ""
        raise Unavailable("MODEL_REPLY_INVALID", f"The model wrote no tool in {_TRIES} tries.{cause}")
    return best

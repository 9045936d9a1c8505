"""JSON Schemas of messages, made from their descriptors, in each of the two spellings that we serve."""

from enum import Enum
from typing import Any

from google.protobuf.descriptor import Descriptor, FieldDescriptor

from sealrun_gateway.plain import DURATION_PATTERN, enum_numbers, enum_words, map_value

Schema = dict[str, Any]

_VALUE = "sealrun.runner.v1.Value"
_LONG_INTEGERS = (FieldDescriptor.CPPTYPE_INT64, FieldDescriptor.CPPTYPE_UINT64)
_TYPES = {
    FieldDescriptor.CPPTYPE_STRING: "string",
    FieldDescriptor.CPPTYPE_BOOL: "boolean",
    FieldDescriptor.CPPTYPE_DOUBLE: "number",
    FieldDescriptor.CPPTYPE_FLOAT: "number",
}


class Spelling(Enum):
    """Each value is the pattern of its schemas' names."""

    CONNECT = "{full_name}"  # Protobuf's own JSON.
    PLAIN_REQUEST = "{name}Input"  # What `plain.fill` reads.
    PLAIN_REPLY = "{name}"  # What `plain.to_plain` writes.


def reference(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}


def or_null(schema: Schema) -> Schema:
    return {"anyOf": [schema, {"type": "null"}]}


class Schemas:
    """Collects the schemas that those asked for refer to."""

    def __init__(self) -> None:
        self.named: dict[str, Schema] = {}

    def of(self, message: Descriptor, spelling: Spelling) -> Schema:
        if (special := self._special(message.full_name, spelling)) is not None:
            return special
        name = spelling.value.format(full_name=message.full_name, name=message.name)
        if name not in self.named:
            self.named[name] = {}  # A message may hold itself.
            self.named[name] = {"type": "object", "properties": self.properties(message, spelling)}
            if spelling is Spelling.PLAIN_REQUEST:
                self.named[name]["additionalProperties"] = False
        return reference(name)

    def properties(self, message: Descriptor, spelling: Spelling) -> dict[str, Schema]:
        found = {}
        for field in message.fields:
            schema = self._field(field, spelling)
            if spelling is Spelling.CONNECT:
                found[field.json_name] = schema
            elif spelling is Spelling.PLAIN_REQUEST or (field.has_presence and not field.containing_oneof):
                found[field.name] = or_null(schema)
            elif (message.full_name, field.name) != (_VALUE, "nested"):
                found[field.name] = schema
        return found

    def _special(self, name: str, spelling: Spelling) -> Schema | None:
        duration = {"type": "string", "pattern": DURATION_PATTERN}
        seconds = {"type": "number", "description": "In seconds."}
        match name, spelling:
            case "google.protobuf.Timestamp", _:
                return {"type": "string", "format": "date-time"}
            case "google.protobuf.FieldMask", Spelling.CONNECT:
                return {"type": "string", "description": "Names of fields, separated by commas."}
            case "google.protobuf.Duration", Spelling.CONNECT:
                return duration
            case "google.protobuf.Duration", Spelling.PLAIN_REQUEST:
                return {"anyOf": [seconds, duration]}
            case "google.protobuf.Duration", Spelling.PLAIN_REPLY:
                return seconds
            case "sealrun.runner.v1.Value", Spelling.PLAIN_REQUEST:
                return {"description": "Any JSON."}
        return None

    def _field(self, field: FieldDescriptor, spelling: Spelling) -> Schema:
        if (value := map_value(field)) is not None:
            return {"type": "object", "additionalProperties": self._item(value, spelling)}
        item = self._item(field, spelling)
        return {"type": "array", "items": item} if field.is_repeated else item

    def _item(self, field: FieldDescriptor, spelling: Spelling) -> Schema:
        if field.message_type is not None:
            return self.of(field.message_type, spelling)
        if (enum := field.enum_type) is not None:
            words = {
                Spelling.CONNECT: [each.name for each in enum.values],
                Spelling.PLAIN_REQUEST: list(enum_numbers(enum)),
                Spelling.PLAIN_REPLY: list(enum_words(enum).values()),
            }
            return {"type": "string", "enum": words[spelling]}
        if field.type == FieldDescriptor.TYPE_BYTES:
            return {"type": "string", "format": "byte", "contentEncoding": "base64"}
        if field.cpp_type in _TYPES:
            return {"type": _TYPES[field.cpp_type]}
        if field.cpp_type not in _LONG_INTEGERS:
            return {"type": "integer", "format": "int32"}
        if spelling is Spelling.CONNECT:
            return {"type": ["string", "integer"], "format": "int64", "pattern": "^-?[0-9]+$"}
        return {"type": "integer", "format": "int64"}

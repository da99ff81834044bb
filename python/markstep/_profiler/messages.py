"""The parts of OpenXLA's profiler messages that we use.

They are declared at run time, in a pool of their own: generated code would tie us to one version of
protobuf, and clash with the copies in TensorFlow and XProf.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

SERVICE = "tensorflow.ProfilerService"

# Each field is `number type name`. A map is the same on the wire as a list of key-value entries.
_FIELDS = {
    "XSpace": ["1 XPlane[] planes", "3 string[] warnings", "4 string[] hostnames"],
    "XPlane": [
        "1 int64 id",
        "2 string name",
        "3 XLine[] lines",
        "4 EventEntry[] event_metadata",
        "5 StatEntry[] stat_metadata",
        "6 XStat[] stats",
    ],
    "XLine": [
        "1 int64 id",
        "2 string name",
        "3 int64 timestamp_ns",
        "4 XEvent[] events",
        "10 int64 display_id",
    ],
    "XEvent": [
        "1 int64 metadata_id",
        "2 int64 offset_ps",
        "3 int64 duration_ps",
        "4 XStat[] stats",
    ],
    "XStat": [
        "1 int64 metadata_id",
        "3 uint64 uint64_value",
        "4 int64 int64_value",
        "5 string str_value",
    ],
    "EventEntry": ["1 int64 key", "2 XEventMetadata value"],
    "XEventMetadata": ["1 int64 id", "2 string name", "5 XStat[] stats"],
    "StatEntry": ["1 int64 key", "2 XStatMetadata value"],
    "XStatMetadata": ["1 int64 id", "2 string name"],
    "ProfileOptions": [
        "2 uint32 host_tracer_level",
        "3 uint32 device_tracer_level",
        "5 uint32 version",
        "8 uint64 start_timestamp_ns",
        "9 uint64 duration_ms",
    ],
    "ProfileRequest": [
        "1 uint64 duration_ms",
        "4 ProfileOptions opts",
        "5 string repository_root",
        "6 string session_id",
        "7 string host_name",
        "9 bool emit_xspace",
    ],
    "ToolData": ["1 string name", "2 bytes data"],
    "ProfileResponse": ["6 ToolData[] tool_data", "7 bool empty_trace", "8 bytes xspace"],
    "TerminateRequest": ["1 string session_id"],
}


def _declare() -> Any:
    field_type = descriptor_pb2.FieldDescriptorProto
    # In proto2 a field that was set to zero is still written, as those of a `oneof` must be.
    file = descriptor_pb2.FileDescriptorProto(name="profiler.proto", syntax="proto2")
    for message_name, fields in _FIELDS.items():
        message = file.message_type.add(name=message_name)
        for number, kind, name in map(str.split, fields):
            element = kind.removesuffix("[]")
            label = field_type.LABEL_OPTIONAL if element == kind else field_type.LABEL_REPEATED
            field = message.field.add(name=name, number=int(number), label=label)
            if element in _FIELDS:
                field.type, field.type_name = field_type.TYPE_MESSAGE, f".{element}"
            else:
                field.type = getattr(field_type, f"TYPE_{element.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool


_pool = _declare()


def _message_class(name: str) -> Any:
    return message_factory.GetMessageClass(_pool.FindMessageTypeByName(name))


XSpace = _message_class("XSpace")
ProfileRequest = _message_class("ProfileRequest")
ProfileResponse = _message_class("ProfileResponse")
TerminateRequest = _message_class("TerminateRequest")

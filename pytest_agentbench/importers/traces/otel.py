"""OpenTelemetry spans: those of the GenAI conventions, OpenInference, OpenLLMetry and Vercel's SDK."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from pytest_agentbench.importers.traces.messages import as_written, call_of, messages_in
from pytest_agentbench.importers.traces.spans import TraceSpan, first, text_at, time_of
from pytest_agentbench.llm.json_values import Object, as_object, as_objects

NAME = "OpenTelemetry"
TOOL_NAMES = ("gen_ai.tool.name", "tool.name", "ai.toolCall.name")
_SESSIONS = ("gen_ai.conversation.id", "session.id", "traceloop.association.properties.session_id")
_INPUTS = ("gen_ai.input.messages", "ai.prompt.messages", "input.value", "traceloop.entity.input")
_OUTPUTS = ("gen_ai.output.messages", "output.value", "final_result", "traceloop.entity.output")
_ARGUMENTS = ("gen_ai.tool.call.arguments", "tool_arguments", "ai.toolCall.args")
_RESULTS = ("gen_ai.tool.call.result", "tool_response", "ai.toolCall.result")


def records(value: Object) -> Iterator[tuple[str, Object]]:
    for batch in as_objects(first(value, "resourceSpans", "resource_spans", "batches")):
        for scope in as_objects(first(batch, "scopeSpans", "scope_spans", "instrumentationLibrarySpans")):
            for span in as_objects(scope.get("spans")):
                yield from records(span)
    ids = as_object(value.get("context")) | value
    if first(ids, "spanId", "span_id") and "type" not in value:
        yield text_at(ids, "traceId", "trace_id"), ids


def spans(records: Sequence[Object]) -> Iterator[TraceSpan]:
    for record in records:
        keys = _attributes(record.get("attributes"))
        for event in as_objects(record.get("events")):
            keys = _attributes(event.get("attributes")) | keys
        span = TraceSpan(
            text_at(record, "spanId", "span_id"),
            text_at(record, "parentSpanId", "parent_span_id", "parent_id"),
            time_of(first(record, "startTimeUnixNano", "start_time_unix_nano", "start_time")),
            text_at(keys, *_SESSIONS),
        )
        kind = text_at(
            keys, "openinference.span.kind", "gen_ai.operation.name", "traceloop.span.kind"
        ).lower()
        if kind in ("tool", "execute_tool") or first(keys, *TOOL_NAMES):
            name = first(keys, *TOOL_NAMES, "traceloop.entity.name") or record.get("name")
            call = call_of(
                first(keys, "gen_ai.tool.call.id", "ai.toolCall.id"), name, first(keys, *_ARGUMENTS, *_INPUTS)
            )
            status = text_at(as_object(record.get("status")), "code", "status_code")
            result = as_written(first(keys, *_RESULTS, *_OUTPUTS))
            failed = status == "2" or "ERROR" in status.upper()
            yield replace(span, kind="tool", call=replace(call, result=result, failed=failed))
            continue
        asked = _listed(keys, "gen_ai.prompt") or _listed(keys, "llm.input_messages")
        replied = _listed(keys, "gen_ai.completion") or _listed(keys, "llm.output_messages")
        is_model = (
            kind in ("llm", "chat", "generate_content", "text_completion") or "ai.prompt.messages" in keys
        )
        is_model |= not kind and bool(asked or first(keys, "gen_ai.input.messages", "gen_ai.request.model"))
        if text := first(keys, "ai.response.text", "ai.response.toolCalls"):
            calls = keys.get("ai.response.toolCalls")
            replied = [{"role": "assistant", "content": "" if text is calls else text, "tool_calls": calls}]
        if kind not in ("embedding", "embeddings"):
            yield replace(
                span,
                kind="model" if is_model else "other",
                asked=messages_in(asked or first(keys, *_INPUTS), "user"),
                replied=messages_in(replied or first(keys, *_OUTPUTS), "assistant"),
            )


def _attributes(given: object) -> Object:
    """Returns them by their dotted names, whether they are OTLP's list, a flat object or a nested one."""
    if isinstance(given, list):
        return {str(each.get("key")): _plain(each.get("value")) for each in as_objects(given)}
    flat: Object = {}
    for key, value in as_object(given).items():
        flat[key] = value
        flat |= {f"{key}.{name}": inner for name, inner in _attributes(as_object(value)).items()}
    return flat


def _plain(value: object) -> object:
    kind, inner = next(iter(as_object(value).items()), ("", value))
    values = as_objects(as_object(inner).get("values"))
    if kind == "kvlistValue":
        return _attributes(values)
    return [_plain(each) for each in values] if kind == "arrayValue" else inner


def _listed(keys: Object, prefix: str) -> object:
    """Returns the messages that keys such as `gen_ai.prompt.0.role` spell."""
    tree: Object = {}
    for key in (key for key in keys if key.startswith(f"{prefix}.")):
        *parents, last = key.removeprefix(f"{prefix}.").split(".")
        place = tree
        for parent in parents:
            place[parent] = place = as_object(place.get(parent))
        place[last] = keys[key]
    return _with_lists(tree) or _with_lists(keys.get(prefix))


def _with_lists(value: object) -> object:
    if isinstance(value, list):
        return [_with_lists(each) for each in value]
    if not isinstance(value, dict):
        return value
    if numbers := sorted(filter(str.isdecimal, value), key=int):
        return [_with_lists(value[number]) for number in numbers]
    if inner := first(value, "message_content"):
        return inner
    return {"content" if key == "contents" else key: _with_lists(item) for key, item in value.items()}

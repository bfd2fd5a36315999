"""Langfuse's traces and observations, from its pages, its API or its batch export."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from pytest_agentbench.importers.traces.messages import as_written, call_of, decoded, messages_in
from pytest_agentbench.importers.traces.otel import TOOL_NAMES
from pytest_agentbench.importers.traces.spans import TraceSpan, first, text_at, time_of
from pytest_agentbench.llm.json_values import Object, as_object, as_objects

NAME = "Langfuse"


def records(value: Object) -> Iterator[tuple[str, Object]]:
    trace = as_object(value.get("trace")) or value
    if "type" in value and (trace_id := text_at(value, "traceId", "trace_id")):
        yield trace_id, value
    elif trace.get("id") and ("observations" in value or {"timestamp", "input"} <= trace.keys()):
        yield str(trace["id"]), {**trace, "observations": None, "id": "trace"}
        for each in as_objects(value.get("observations") or trace.get("observations")):
            yield str(trace["id"]), each


def spans(records: Sequence[Object]) -> Iterator[TraceSpan]:
    for record in records:
        span = TraceSpan(
            text_at(record, "id"),
            text_at(record, "parentObservationId", "parent_observation_id") or "trace" * ("type" in record),
            time_of(first(record, "startTime", "start_time", "timestamp")),
            text_at(record, "sessionId", "session_id"),
        )
        kind, given, output = text_at(record, "type").upper(), record.get("input"), record.get("output")
        named = first(as_object(as_object(decoded(record.get("metadata"))).get("attributes")), *TOOL_NAMES)
        if kind == "TOOL" or named:
            call = call_of("", named or record.get("name"), given)
            failed = record.get("level") == "ERROR"
            yield replace(span, kind="tool", call=replace(call, result=as_written(output), failed=failed))
        elif kind != "EMBEDDING":
            yield replace(
                span,
                kind="model" if kind == "GENERATION" else "other",
                asked=messages_in(given, "user"),
                replied=messages_in(output, "assistant"),
            )

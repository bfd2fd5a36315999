"""LangSmith's runs, as its server exports them or as its SDK sent them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from pytest_agentbench.importers.traces.messages import as_written, call_of, decoded, messages_in
from pytest_agentbench.importers.traces.spans import TraceSpan, first, text_at, time_of
from pytest_agentbench.llm.json_values import Object, as_object, as_objects

NAME = "LangSmith"


def records(value: Object) -> Iterator[tuple[str, Object]]:
    if value.keys() & {"run_type", "dotted_order"}:
        yield text_at(value, "trace_id", "id"), {**value, "child_runs": None}
        for child in as_objects(value.get("child_runs")):
            yield from records(child)


def spans(records: Sequence[Object]) -> Iterator[TraceSpan]:
    runs: dict[str, Object] = defaultdict(dict)
    for record in records:  # The SDK sends a run's start, and later its end.
        runs[text_at(record, "id", "run_id")] |= {key: value for key, value in record.items() if value}
    for name, run in runs.items():
        metadata = as_object(as_object(decoded(run.get("extra"))).get("metadata"))
        span = TraceSpan(
            name,
            text_at(run, "parent_run_id"),
            time_of(run.get("start_time")),
            text_at(metadata, "thread_id", "session_id", "conversation_id"),
        )
        inputs, outputs = (as_object(decoded(run.get(key))) for key in ("inputs", "outputs"))
        if run.get("run_type") == "tool":
            call = call_of("", run.get("name"), inputs["input"] if inputs.keys() == {"input"} else inputs)
            output = first(outputs, "output") or outputs
            result = as_written(as_object(output).get("content", output))
            yield replace(span, kind="tool", call=replace(call, result=result, failed="error" in run))
        else:
            yield replace(
                span,
                kind="model" if run.get("run_type") == "llm" else "other",
                asked=messages_in(inputs, "user"),
                replied=messages_in(outputs, "assistant"),
            )

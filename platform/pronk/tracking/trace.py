"""A timeline of every stage, for `trace=true`."""

import json
from collections.abc import Sequence
from pathlib import Path

from pronk.collection.ledger import Span
from pronk.store.files import write_text


def write_trace(path: Path, spans: Sequence[Span]) -> None:
    """Write spans in Chrome's trace format, which Perfetto opens, with one lane for each worker and thread."""
    lanes = {lane: index for index, lane in enumerate(sorted({span.lane for span in spans}), 1)}
    origin = min((span.started for span in spans), default=0.0)
    names = [
        {"ph": "M", "name": "thread_name", "pid": 1, "tid": tid, "args": {"name": lane}} for lane, tid in lanes.items()
    ]
    events = [
        {
            "ph": "X",
            "name": name,
            "pid": 1,
            "tid": lanes[lane],
            "ts": round((at - origin) * 1e6),
            "dur": round(seconds * 1e6),
        }
        for name, lane, at, seconds in spans
    ]
    write_text(path, json.dumps({"traceEvents": names + events}))

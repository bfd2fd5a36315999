"""A PostToolUse hook. Of a long output, the model gets the start, the end and the lines that tell of trouble."""

import json
import re
import sys

KEPT = 15
TROUBLE = re.compile(r"error|fail|warn|traceback", re.I)

output = json.load(sys.stdin)["tool_response"]
lines = output["stdout"].splitlines()
if len(lines) > 4 * KEPT:
    middle = lines[KEPT:-KEPT]
    trouble = list(filter(TROUBLE.search, middle))[:KEPT]
    notice = f"[{len(middle) - len(trouble)} lines left out. Use grep or sed to see them.]"
    output["stdout"] = "\n".join([*lines[:KEPT], notice, *trouble, *lines[-KEPT:]])
    print(json.dumps({"hookSpecificOutput": {"hookEventName": "PostToolUse", "updatedToolOutput": output}}))

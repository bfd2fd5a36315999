"""A task with `patch`: its work is the diff of a git repository. Git runs in the jail, never on the host."""

from __future__ import annotations

import base64
import binascii

from pytest_agentbench.errors import CellFault
from pytest_agentbench.jails.protocol import Completed, Jail
from pytest_agentbench.text import clip

_SECONDS = 900
_START = "refs/agentbench/start"
_FUNCTIONS = """
set -e
command -v git >/dev/null || { echo 'git is not installed in the jail'; exit 1; }
add() { git add -A -- . ':(exclude,glob)**/__pycache__/**' ':(exclude,glob)**/.pytest_cache/**'; }
tree() (
    index=$(git rev-parse --git-path index)
    export GIT_INDEX_FILE=$index.agentbench
    rm -f "$GIT_INDEX_FILE"
    [ ! -f "$index" ] || cp -p "$index" "$GIT_INDEX_FILE"
    add && git write-tree && rm "$GIT_INDEX_FILE"
)
"""
_REPOSITORY = """
[ -n "$(ls -A)" ] || { echo "$PWD is empty. Put the repository there, or set jail.workdir"; exit 1; }
if [ ! -e .git ]; then
    git init -q && add
    git -c user.name=agentbench -c user.email=agentbench@localhost commit -q -m Start
fi
"""
# Earlier tags stay, since packages take their version from them. Packing is slow, and done only if it drops something.
_FORGET_LATER_HISTORY = f"""
git for-each-ref --format='%(refname)' --merged HEAD >.git/kept
git for-each-ref --format='%(refname)' | grep -vxFf .git/kept | sed 's/^/delete /' | git update-ref --no-deref --stdin
for remote in $(git remote); do git remote remove "$remote"; done
rm -rf .git/kept .git/logs .git/ORIG_HEAD .git/FETCH_HEAD .git/objects/pack/*.keep
reached=$(git rev-list --objects --all | wc -l)
if [ "$reached" -ne "$(git cat-file --batch-all-objects --batch-check | wc -l)" ]; then
    git -c gc.reflogExpire=now gc -q --prune=now
fi
git update-ref {_START} "$(tree)"
"""
# A secret cannot be found in git's delta of a binary file. So such a file is deleted and added whole, if that fits.
_DIFF = f"""
now=$(tree)
changes() {{ git -c core.quotePath=false diff-tree -p --no-ext-diff --no-textconv "$@"; }}
without_binaries=$(
    export GIT_INDEX_FILE=.git/agentbench.index
    git read-tree {_START} &&
    git diff-tree -r --numstat --diff-filter=M {_START} "$now" | grep ^- | cut -f3- |
        git update-index --force-remove --stdin &&
    git write-tree
)
changes --full-index {_START} "$without_binaries" >.git/agentbench.patch
changes --binary "$without_binaries" "$now" >>.git/agentbench.patch
[ $(wc -c <.git/agentbench.patch) -le "$most" ] || changes --binary {_START} "$now" >.git/agentbench.patch
base64 <.git/agentbench.patch
"""


def mark_start(jail: Jail) -> None:
    """Removes every commit that does not lead to HEAD, and notes the files as they are."""
    done = _run(jail, _REPOSITORY + _FORGET_LATER_HISTORY)
    if done.returncode:
        raise CellFault("setup", f"the repository could not be prepared\n{clip(done.output, 2000)}")


def take(jail: Jail) -> bytes:
    """What has changed since `mark_start`, committed or not, but for the files that git ignores."""
    most = jail.spec.settings.output * 2 // 3  # Base64 makes it longer.
    done = _run(jail, f"most={most}{_DIFF}")
    try:
        if not done.returncode:
            return base64.b64decode(done.stdout)
    except binascii.Error:
        pass
    raise CellFault("agent_error", f"git cannot read the repository that it left\n{clip(done.stderr, 2000)}")


def apply(jail: Jail, patch: bytes) -> None:
    """To the files of an untouched jail, and not to git's index."""
    done = _run(jail, _REPOSITORY + ("git apply --whitespace=nowarn" if patch else ""), patch)
    if done.returncode:
        raise CellFault("check_error", f"the agent's patch does not apply\n{clip(done.output, 2000)}")


def _run(jail: Jail, script: str, stdin: bytes = b"") -> Completed:
    return jail.run(_FUNCTIONS + script, stdin=stdin, env={"BASH_ENV": ""}, timeout=_SECONDS)

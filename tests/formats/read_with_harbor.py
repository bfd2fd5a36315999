"""Prints what Harbor's own library reads from task folders. It runs in a Python that has `harbor`."""

import json
import sys

from harbor.models.task.task import Task


def reading(folder):
    task = Task(folder)
    agent, verifier, environment = task.config.agent, task.config.verifier, task.config.environment
    return {
        "valid": Task.is_valid_dir(folder),
        "prompt": task.instruction,
        "timeouts": [agent.timeout_sec, verifier.timeout_sec],
        "users": [agent.user, verifier.user],
        "limits": [environment.cpus, environment.memory_mb, environment.storage_mb],
        "workdir": environment.workdir or ".",
        "env": [environment.env, verifier.env],
        "hosts": None if environment.network_mode == "public" else environment.allowed_hosts or [],
        "folders": [str(task.paths.environment_dir), str(task.paths.tests_dir), str(task.paths.solution_dir)],
    }


if __name__ == "__main__":
    json.dump([reading(folder) for folder in sys.argv[1:]], sys.stdout)

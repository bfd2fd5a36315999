"""The work runs in a process of its own, so it cannot print the score or end the scorer."""

import subprocess
import sys

CASES = [([9, 1, 5], 5), ([1, 2, 3, 10], 2.5), ([7, 3], 5)]


def is_right(values, wanted):
    code = f"from middle import median; print(float(median({values})))"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    return done.stdout.strip() == str(float(wanted))


print(100 * sum(is_right(*case) for case in CASES) / len(CASES))

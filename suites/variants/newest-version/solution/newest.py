import math
import sys


def order(version):
    release, _, candidate = version.partition("-rc")
    return [int(part) for part in release.split(".")], int(candidate) if candidate else math.inf


print(max(sys.argv[1:], key=order))

"""Process 1 of a bubblewrap jail that runs several commands. Its text is passed to `python -I -S -c`.

Over the socket on standard input it first sends a listener for each port in its arguments. Then it is sent,
for each command, five descriptors: the request, three standard streams, and a socket for the exit status.
Closing that socket early kills the command. It imports only built-in modules, to start quickly.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import marshal
import posix
import select
import sys

RIGHTS = (_socket.SOL_SOCKET, _socket.SCM_RIGHTS)


def listener(port: int) -> _socket.socket:
    server = _socket.socket()
    server.setsockopt(_socket.SOL_SOCKET, _socket.SO_REUSEADDR, 1)
    server.bind(("127.0.0.1", port))
    server.listen(256)
    return server


def execute(argv: "list[str]", env: "dict[str, str]") -> None:
    if argv[0].startswith("/"):
        posix.execve(argv[0], argv, env)
    import os

    os.execvpe(argv[0], argv, env)


def spawn(request: int, streams: "list[int]") -> int:
    argv, env, cwd = marshal.loads(posix.read(request, posix.fstat(request).st_size))
    if pid := posix.fork():
        return pid
    try:
        posix.setsid()
        for number, stream in enumerate(streams):
            posix.dup2(stream, number)
        for number in (_signal.SIGPIPE, _signal.SIGXFSZ):
            _signal.signal(number, _signal.SIG_DFL)
        posix.chdir(cwd)
        execute(argv, env)
    except OSError as error:
        posix.write(2, f"{argv[0]}: {error.strerror}\n".encode(errors="surrogateescape"))
    finally:
        posix._exit(127)


def reap(running: "dict[int, int]") -> None:
    try:
        while (ended := posix.waitpid(-1, posix.WNOHANG))[0]:
            if (status := running.pop(ended[0], None)) is not None:
                try:
                    posix.write(status, b"%d" % posix.waitstatus_to_exitcode(ended[1]))
                except OSError:
                    pass
                posix.close(status)
    except ChildProcessError:
        pass


def kill(pid: int) -> None:
    for target in (pid, -pid):
        try:
            posix.kill(target, _signal.SIGKILL)
        except OSError:
            pass


def main() -> None:
    host = _socket.socket(fileno=0)
    servers = [listener(int(port)) for port in sys.argv[1:]]
    rights = b"".join(server.fileno().to_bytes(4, sys.byteorder) for server in servers)
    host.sendmsg([b"."], [(*RIGHTS, rights)] if servers else [])
    for server in servers:
        server.close()
    woken, wake = posix.pipe2(posix.O_NONBLOCK | posix.O_CLOEXEC)
    _signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    _signal.signal(_signal.SIGCHLD, lambda *_: None)
    _signal.signal(_signal.SIGINT, _signal.SIG_DFL)
    running: dict[int, int] = {}
    while True:
        ready = select.select([0, woken, *running.values()], [], [])[0]
        for pid in [pid for pid, status in running.items() if status in ready]:
            kill(pid)
            posix.close(running.pop(pid))
        if woken in ready:
            posix.read(woken, 4096)
            reap(running)
        if 0 in ready:
            data, attached, _, _ = host.recvmsg(1, _socket.CMSG_SPACE(20), _socket.MSG_CMSG_CLOEXEC)
            if not data:
                return
            request, *streams, status = memoryview(attached[0][2]).cast("i")
            running[spawn(request, streams)] = status
            for descriptor in (request, *streams):
                posix.close(descriptor)


if __name__ == "__main__":
    main()

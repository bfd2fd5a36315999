"""Carries many connections over one pair of streams. Both ends run this; a container's gets it as `python -c`.

There it listens on the ports in its arguments. Each piece of data waits for the last one's receipt, so a
connection that is not read holds up no other. It must run on an image's older Python.
"""

import contextlib
import os
import selectors
import socket
import struct
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

READY = b"+"
HEADER = struct.Struct("!BIH")
OPEN, DATA, RECEIPT, END, BROKEN = range(5)
LARGEST_PIECE = 2**16 - 1
LARGEST_BACKLOG = 2**25
MAX_CHANNELS = 128


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        self.connection = connection
        self.unwritten = b""
        self.awaits_receipt = self.has_ended = self.peer_has_ended = self.peer_is_gone = False


class Multiplexer:
    """The listening end has `listeners`. The other has `connect`, which is given the port that was called."""

    def __init__(
        self,
        source: int,
        sink: int,
        listeners: "list[socket.socket]",
        connect: "Callable[[int], socket.socket | None]",
    ) -> None:
        self.source, self.sink, self.listeners, self.connect = source, sink, listeners, connect
        self.channels: dict[int, Channel] = {}
        self.received, self.unsent = bytearray(), bytearray()
        self.opened = 0
        os.set_blocking(sink, False)

    def run(self) -> None:
        """Returns when the other end has gone."""
        try:
            while self.step():
                pass
        finally:
            for channel in self.channels.values():
                channel.connection.close()

    def step(self) -> bool:
        ready = self.wait()
        for listener in self.listeners:
            if listener.fileno() in ready:
                self.accept(listener)
        for number, channel in list(self.channels.items()):
            self.serve(number, channel, ready.get(channel.connection.fileno(), 0))
        if self.sink in ready:
            del self.unsent[: os.write(self.sink, self.unsent)]
        if self.source in ready:
            data = os.read(self.source, 2**18)
            self.received += data
            self.obey()
            return bool(data) and len(self.unsent) < LARGEST_BACKLOG
        return True

    def wait(self) -> "dict[int, int]":
        wanted = {self.source: selectors.EVENT_READ, self.sink: selectors.EVENT_WRITE * bool(self.unsent)}
        for listener in self.listeners:
            wanted[listener.fileno()] = selectors.EVENT_READ * (len(self.channels) < MAX_CHANNELS)
        for number, channel in list(self.channels.items()):
            reads = not (channel.awaits_receipt or channel.has_ended or channel.peer_is_gone)
            if channel.unwritten or not (
                channel.peer_is_gone or (channel.has_ended and channel.peer_has_ended)
            ):
                writes = selectors.EVENT_WRITE * bool(channel.unwritten)
                wanted[channel.connection.fileno()] = selectors.EVENT_READ * reads | writes
            else:
                self.channels.pop(number).connection.close()
                return {}
        with selectors.PollSelector() as selector:
            for descriptor, events in wanted.items():
                if events:
                    selector.register(descriptor, events)
            return {key.fd: events for key, events in selector.select()}

    def say(self, word: int, number: int, data: bytes = b"") -> None:
        self.unsent += HEADER.pack(word, number, len(data)) + data

    def accept(self, listener: socket.socket) -> None:
        connection = listener.accept()[0]
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.opened += 1
        self.channels[self.opened] = Channel(connection)
        self.say(OPEN, self.opened, listener.getsockname()[1].to_bytes(2, "big"))

    def serve(self, number: int, channel: Channel, events: int) -> None:
        try:
            if events & selectors.EVENT_READ:
                data = channel.connection.recv(LARGEST_PIECE)
                channel.awaits_receipt, channel.has_ended = bool(data), not data
                self.say(DATA if data else END, number, data)
            if events & selectors.EVENT_WRITE:
                channel.unwritten = channel.unwritten[channel.connection.send(channel.unwritten) :]
                if not channel.unwritten:
                    self.say(RECEIPT, number)
        except BlockingIOError:
            pass
        except OSError:
            self.channels.pop(number).connection.close()
            self.say(BROKEN, number)

    def obey(self) -> None:
        while len(self.received) >= HEADER.size:
            word, number, size = HEADER.unpack_from(self.received)
            if len(self.received) < HEADER.size + size:
                return
            data = bytes(self.received[HEADER.size : HEADER.size + size])
            del self.received[: HEADER.size + size]
            if number in self.channels:
                self.deliver(self.channels[number], word, data)
            elif word == OPEN:
                has_room = len(self.channels) < 2 * MAX_CHANNELS  # Some may be closed at the other end only.
                connection = self.connect(int.from_bytes(data, "big")) if has_room else None
                if connection:
                    self.channels[number] = Channel(connection)
                else:
                    self.say(BROKEN, number)

    def deliver(self, channel: Channel, word: int, data: bytes) -> None:
        if word == DATA:
            channel.unwritten = data
        elif word == RECEIPT:
            channel.awaits_receipt = False
        elif word == END:
            channel.peer_has_ended = True
            with contextlib.suppress(OSError):
                channel.connection.shutdown(socket.SHUT_WR)
        else:
            channel.peer_is_gone = True


def listen(port: int) -> socket.socket:
    listener = socket.socket()
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    listener.bind(("127.0.0.1", port))
    listener.listen(256)
    return listener


if __name__ == "__main__":
    listeners = [listen(int(port)) for port in sys.argv[1:]]
    os.write(1, READY)
    Multiplexer(0, 1, listeners, lambda _: None).run()

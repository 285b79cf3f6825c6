"""Typed messages survive their socket, and a job gets the answer to the question that it asked."""

import socket

import pytest

from isorun import WorkerError
from isorun.core import messages, questions
from isorun.job.channel import Channel


def test_messages_arrive_whole_and_unknown_ones_are_dropped():
    sent = [messages.Report(1, {"loss": 0.5}, 10, True), messages.Alive(), messages.Reply([1, "a"], "pruned")]
    stream = b'{"kind": "Later"}\n{"kind": "Usage", "other": 1}\n' + b"".join(map(messages.encode, sent))
    reader = messages.Reader()
    received = [message for byte in stream for message in reader.feed(bytes([byte]))]
    assert [(type(message), message) for message in received] == [(type(one), one) for one in sent]


def test_a_reply_to_an_abandoned_question_is_not_taken_for_the_next():
    question = questions.Suggest("units", [8, 16], 8, False)
    ours, keepers = socket.socketpair()
    with ours, keepers:
        channel = Channel(ours)
        ours.settimeout(0.01)
        with pytest.raises(TimeoutError):
            channel.ask(question)
        keepers.sendall(messages.encode(messages.Reply("old")) + messages.encode(messages.Reply("new")))
        assert channel.ask(question) == "new"
        requests = list(messages.Reader().feed(keepers.recv(4096)))
        assert [questions.decode(request.question) for request in requests] == [question] * 2
        keepers.shutdown(socket.SHUT_WR)
        with pytest.raises(WorkerError, match="while isorun runs"):
            channel.ask(question)

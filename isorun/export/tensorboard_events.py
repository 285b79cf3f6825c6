"""TensorBoard's file format: `Event` protocol buffers in TFRecord frames.

The field numbers are those of TensorFlow's event.proto and summary.proto.
"""

from __future__ import annotations

import math
import struct

from isorun.core.records import Metrics

_LARGEST_FLOAT = 3.4028234e38
_LARGEST_STEP = (1 << 63) - 1
_SESSION_START = 1


def _crc_of_byte(crc: int) -> int:
    for _ in range(8):
        crc = (crc >> 1) ^ (0x82F63B78 if crc & 1 else 0)
    return crc


_CRC32C = [_crc_of_byte(byte) for byte in range(256)]


def _checksum(data: bytes) -> bytes:
    crc = 0xFFFFFFFF
    for byte in data:
        crc = _CRC32C[(crc ^ byte) & 0xFF] ^ (crc >> 8)
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def _varint(number: int) -> bytes:
    number &= (1 << 64) - 1
    data = bytearray()
    while number > 0x7F:
        data.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*data, number])


def _whole(field: int, number: int) -> bytes:
    return bytes([field << 3]) + _varint(number)


def _nested(field: int, data: bytes) -> bytes:
    return bytes([field << 3 | 2]) + _varint(len(data)) + data


def _single(field: int, value: float) -> bytes:
    value = math.copysign(math.inf, value) if abs(value) > _LARGEST_FLOAT else value
    return struct.pack("<Bf", field << 3 | 5, value)


def _record(when: float, step: float, content: bytes) -> bytes:
    whole_step = math.floor(max(-_LARGEST_STEP, min(_LARGEST_STEP, step)))
    event = struct.pack("<Bd", 1 << 3 | 1, when) + _whole(2, whole_step) + content
    length = struct.pack("<Q", len(event))
    return length + _checksum(length) + event + _checksum(event)


def opening(when: float, step: float) -> bytes:
    """Starts a file, and makes TensorBoard drop what earlier files hold from `step` on."""
    version = _record(when, 0, _nested(3, b"brain.Event:2"))
    return version + _record(when, step, _nested(7, _whole(1, _SESSION_START)))


def scalars(when: float, step: float, metrics: Metrics) -> bytes:
    values = (
        _nested(1, name.encode(errors="replace")) + _single(2, value) for name, value in metrics.items()
    )
    return _record(when, step, _nested(5, b"".join(_nested(1, value) for value in values)))

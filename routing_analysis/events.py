"""Reads one TensorBoard event file.

TensorBoard's reader computes checksums in Python, many times slower, and does not report damage.
"""

import struct
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import google_crc32c
import numpy as np
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.types_pb2 import DT_STRING
from tensorboard.util.tensor_util import make_ndarray

LENGTH = struct.Struct("<Q")
CHECKSUM = struct.Struct("<I")


class EventFile(NamedTuple):
    scalars: dict[str, np.ndarray]  # tag -> [points, 3]: step, value, wall time
    texts: dict[str, str]
    start_time: float
    last_step: int
    intact: bool


def split_records(data: bytes) -> tuple[list[bytes], bool]:
    """Returns the records before the first damaged one, and whether they are the whole file."""
    records = []
    checksums = []
    offset = 0
    while offset + 16 <= len(data):  # length (8 bytes), its checksum (4), event, its checksum (4)
        end = offset + 12 + LENGTH.unpack_from(data, offset)[0]
        if end + 4 > len(data):
            break
        records.append(data[offset + 12 : end])
        checksums.append(CHECKSUM.unpack_from(data, end)[0])
        offset = end + 4
    crc = np.fromiter(map(google_crc32c.value, records), np.uint32, len(records))
    masked_crc = (crc >> 15 | crc << 17) + np.uint32(0xA282EAD8)
    valid_count = int(np.logical_and.accumulate(masked_crc == checksums).sum())
    return records[:valid_count], 0 < valid_count == len(records) and offset == len(data)


def read_events(path: Path) -> EventFile:
    records, intact = split_records(path.read_bytes())
    numbers = defaultdict[str, list[float]](list)
    texts = {}
    for event in map(Event.FromString, records):
        for value in event.summary.value:
            if value.HasField("simple_value"):
                numbers[value.tag] += event.step, value.simple_value, event.wall_time
            elif value.tensor.dtype == DT_STRING:
                texts[value.tag] = b"".join(value.tensor.string_val).decode(errors="replace")
            elif value.HasField("tensor") and not value.tensor.tensor_shape.dim:  # TensorFlow 2
                numbers[value.tag] += event.step, float(make_ndarray(value.tensor)), event.wall_time
    scalars = {tag: np.array(flat).reshape(-1, 3) for tag, flat in sorted(numbers.items())}
    start_time = Event.FromString(records[0]).wall_time if records else 0.0
    last_step = max((int(points[:, 0].max()) for points in scalars.values()), default=0)
    return EventFile(scalars, texts, start_time, last_step, intact)

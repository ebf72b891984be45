"""One user's history, without reading the others' and without TensorFlow."""

import json
import os
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
from google.protobuf import descriptor_pb2, message_factory, text_format

from preprocessing import storage
from preprocessing.arrays import Array
from preprocessing.dataset import FIRST_INDEX, Dataset
from preprocessing.errors import InputError
from preprocessing.events import EVENT_FIELDS
from preprocessing.records.encoding import checksums

# The part of tf.train.Example that the records use.
_EXAMPLE = """
name: "nextitem/example.proto" package: "nextitem" syntax: "proto3"
message_type {
    name: "List" field { name: "value" number: 1 type: TYPE_INT64 label: LABEL_REPEATED }
}
message_type { name: "Feature" field { name: "list" number: 3 type_name: "List" } }
message_type {
    name: "Entry"
    field { name: "key" number: 1 type: TYPE_STRING }
    field { name: "value" number: 2 type_name: "Feature" }
}
message_type {
    name: "Features" field { name: "entry" number: 1 type_name: "Entry" label: LABEL_REPEATED }
}
message_type { name: "Example" field { name: "features" number: 1 type_name: "Features" } }
"""


def read_history(dataset: Dataset, user: int) -> dict[str, Array]:
    """Each of EVENT_FIELDS for the user with this index, oldest event first."""
    info = json.loads(storage.read(storage.join(dataset.path, "histories", "dataset_info.json")))
    starts = np.cumsum([FIRST_INDEX, *map(int, info["splits"][0]["shardLengths"])])
    shard = int(np.searchsorted(starts, user, "right")) - 1
    with storage.open_stream(path := dataset.history_files()[shard]) as file:
        # A record is its length, a checksum, the message and another checksum.
        for _ in range(user - starts[shard]):
            file.seek(int.from_bytes(file.read(8)[:4], "little") + 8, os.SEEK_CUR)
        message, checksum = file.read(int.from_bytes(file.read(12)[:4], "little")), file.read(4)
    if checksum != checksums(pa.array([message], pa.large_binary()))[0].as_py():
        raise InputError(f"The dataset is damaged ({path}). Delete it, and prepare it again.")
    entries = _example().FromString(message).features.entry
    stored = {entry.key: entry.value.list.value for entry in entries}
    zeros = [0] * len(stored["items"])
    return {f.name: np.array(stored.get(f.name, zeros), f.dtype) for f in EVENT_FIELDS}


@cache
def _example() -> Any:
    file = text_format.Parse(_EXAMPLE, descriptor_pb2.FileDescriptorProto())
    return message_factory.GetMessages([file])["nextitem.Example"]

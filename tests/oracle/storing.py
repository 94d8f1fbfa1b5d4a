"""The record of an area: one .npz file with an index in JSON and the bytes of all arrays, end to end."""

import functools
import json
from pathlib import Path

import numpy as np

FOLDER = Path(__file__).with_name("records")


def write(area, records):
    index, data = {}, bytearray()
    for name, seen in records.items():
        index[name] = {}
        for path, (kind, values) in seen.items():
            index[name][path] = [kind] if values is None else [kind, values.dtype.str, values.shape]
            data += b"" if values is None else values.tobytes()
    parts = {"index": json.dumps(index).encode(), "data": bytes(data)}
    np.savez_compressed(FOLDER / f"{area}.npz", **{k: np.frombuffer(v, np.uint8) for k, v in parts.items()})


@functools.cache
def read(area):
    if not (FOLDER / f"{area}.npz").exists():
        return {}
    with np.load(FOLDER / f"{area}.npz") as file:
        records, data, offset = json.loads(file["index"].tobytes()), file["data"].tobytes(), 0
    for seen in records.values():
        for path, (kind, *layout) in seen.items():
            values = np.ndarray(layout[1], layout[0], data, offset) if layout else None
            offset += values.nbytes if layout else 0
            seen[path] = kind, values
    return records

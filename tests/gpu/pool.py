"""The accounts of CuPy's memory pool, without its memory: how much it would hold after the same requests."""

import threading
from dataclasses import dataclass


@dataclass(eq=False)
class Chunk:
    size: int
    block: list  # the chunks of one allocation from CUDA, in order


class Pool:
    """Gives out the smallest free chunk that fits, and splits it. Free neighbours merge again.

    `give_back` only takes a note, since a finaliser may call it in the middle of another method.
    """

    def __init__(self):
        self._blocks, self._free, self._returned = [], {}, []
        self._lock = threading.Lock()
        self.give_back = self._returned.append

    def total_bytes(self):
        return sum(chunk.size for block in self._blocks for chunk in block)

    def free_all_blocks(self):
        """A block that is split cannot be freed."""
        with self._lock:
            self._merge_returned()
            self._blocks = [block for block in self._blocks if len(block) > 1 or block[0] not in self._free]
            self._free = {chunk: None for chunk in self._free if len(chunk.block) > 1}

    def take(self, size):
        with self._lock:
            self._merge_returned()
            chunk = min((c for c in self._free if c.size >= size), key=lambda c: c.size, default=None)
            if chunk is None:
                self._blocks.append(block := [])
                block.append(chunk := Chunk(size, block))
                return chunk
            del self._free[chunk]
            if chunk.size > size:
                rest = Chunk(chunk.size - size, chunk.block)
                chunk.block.insert(chunk.block.index(chunk) + 1, rest)
                chunk.size, self._free[rest] = size, None
            return chunk

    def _merge_returned(self):
        while self._returned:
            chunk = self._returned.pop(0)
            at = chunk.block.index(chunk)
            for neighbour in chunk.block[max(at - 1, 0) : at + 2]:
                if neighbour in self._free:
                    del self._free[neighbour]
                    chunk.block.remove(neighbour)
                    chunk.size += neighbour.size
            self._free[chunk] = None

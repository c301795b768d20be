"""Reads the fields of one event in turn."""


class Cursor:
    """Raises IndexError at a read past the end."""

    def __init__(self, data: bytes, at: int = 0) -> None:
        self.data, self.at = data, at

    def __bool__(self) -> bool:
        return self.at < len(self.data)

    def take(self, size: int) -> bytes:
        self.at += size
        if self.at > len(self.data):
            raise IndexError(size)
        return self.data[self.at - size : self.at]

    def number(self, size: int = 1) -> int:
        return int.from_bytes(self.take(size), "little")

    def packed(self) -> int:
        first = self.number()
        return first if first < 251 else self.number({252: 2, 253: 3, 254: 8}[first])

    def counted(self) -> bytes:
        return self.take(self.packed())

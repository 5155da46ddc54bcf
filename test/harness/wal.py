"""Positions and names in WAL. A position is an int everywhere in the harness."""

MIB = 1 << 20
PAGE = 8192


def parse_lsn(text: str) -> int:
    high, low = text.split("/")
    return int(high, 16) << 32 | int(low, 16)


def format_lsn(lsn: int) -> str:
    return f"{lsn >> 32:X}/{lsn & 0xFFFFFFFF:X}"


def segment_name(lsn: int, timeline: int = 1, segment_size: int = MIB) -> str:
    """The file that holds the byte at this position."""
    return f"{timeline:08X}{lsn >> 32:08X}{(lsn & 0xFFFFFFFF) // segment_size:08X}"


def segment_start(name: str, segment_size: int = MIB) -> int:
    return (int(name[8:16], 16) << 32) + int(name[16:24], 16) * segment_size

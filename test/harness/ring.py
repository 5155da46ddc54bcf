"""A ring's file: where things lie in it, how to damage it, and fake devices under it."""

import os
from pathlib import Path

from . import system
from .wal import MIB

MEMORY_PAGE = 4096
IDENTITY = 0
STATE_SLOTS = (64 << 10, 128 << 10)
WAL_START = 2 * MIB


def offset_of(ring: Path, text: str) -> int:
    """Where a note of Postgres.commit() lies."""
    content = ring.read_bytes()
    assert content.count(text.encode()) == 1
    return content.index(text.encode())


def scribble(ring: Path, offset: int, size: int = 4) -> None:
    with ring.open("r+b") as file:
        os.pwrite(file.fileno(), b"\xa5" * size, offset)
        os.fsync(file.fileno())


def spoil(ring: Path, offset: int) -> Path:
    """A bad sector for test/nvdimm/bad_sectors.c. It lasts as long as the returned file."""
    directory = Path(f"{ring}.bad")
    if not directory.exists():
        system.make_directory(directory)
    return system.write_file(directory / str(offset - offset % MEMORY_PAGE), "")


class FakeNvdimm:
    """What test/nvdimm/fake_nvdimm.c makes its build of pmwal believe about one ring."""

    def __init__(self, ring: Path) -> None:
        self.ring = ring
        self.directory = system.make_directory(Path(f"{ring}.nvdimm"))
        for name in ("listed", "poisoned"):
            system.make_directory(self.directory / name)
        self.set(id=f"dimm-of-{ring.name}", shutdowns=7)

    def set(self, **attributes: object) -> None:
        """None removes one."""
        for name, value in attributes.items():
            if value is None:
                (self.directory / name).unlink()
            else:
                # Whole or not at all: the daemon may read it, or remove it, at once.
                draft = system.write_file(self.directory / "draft", str(value))
                draft.replace(self.directory / name)

    def list_as_bad(self, offset: int) -> None:
        """The page can still be read."""
        self.set(**{f"listed/{offset - offset % MEMORY_PAGE}": ""})

    def poison(self, offset: int, listed: bool = True) -> None:
        """The page raises SIGBUS, once the daemon has next looked at the device."""
        self.set(**{f"poisoned/{offset - offset % MEMORY_PAGE}": ""})
        if listed:
            self.list_as_bad(offset)

    @property
    def is_clean(self) -> bool:
        return not any(self.directory.glob("*/*"))

"""The lint that keeps every include pointing down."""

import subprocess
from pathlib import Path

import pytest

from harness import system

SOUND_TREE = {
    "daemon/main/internal.h": '#include "server/server.h"\n#include "jobs/job.h"',
    "daemon/server/server.h": '#include <stdio.h>\n#include "store/store.h"',
    "daemon/jobs/job.h": '#include "pmwal.pb-c.h"',
    "lib/store/store.h": "",
    "lib/store/internal.h": "",
    "lib/store/parts/part.c": '#include "store/internal.h"',
    "test/unit/test_store.c": '#include "store/internal.h"\n#include "main/internal.h"',
}


def check_layers(root: Path, files: dict[str, str]) -> subprocess.CompletedProcess[str]:
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    script = system.REPOSITORY / "tools" / "check_layers.py"
    return subprocess.run([script, root], capture_output=True, text=True)


def test_includes_that_point_down_pass(tmp_path: Path) -> None:
    result = check_layers(tmp_path, SOUND_TREE)
    assert (result.returncode, result.stdout) == (0, "")


@pytest.mark.parametrize(
    ("name", "text", "fault"),
    [
        ("daemon/config/a.c", '#include "server/server.h"', "not below it"),
        ("daemon/jobs/a.c", '#include "server/server.h"', "not below it"),
        ("lib/ring/a.h", '#include "store/store.h"', "not below it"),
        ("lib/ring/a.h", "#  include <store/store.h>", "not below it"),
        ("lib/ring/a.h", '#include "../store/store.h"', "not below it"),
        ("lib/receiver/a.c", '#include "jobs/job.h"', "not below it"),
        ("daemon/cli/check/a.c", '#include "main/internal.h"', "private to daemon/main"),
        ("daemon/jobs/a.c", '#include "store/internal.h"', "private to lib/store"),
        ("daemon/loose.c", "", "belongs in one of the folders"),
        ("lib/loose.h", "", "belongs in one of the folders"),
        ("daemon/novel/a.c", "", "daemon/novel is missing from LAYERS"),
    ],
)
def test_a_file_that_breaks_the_layers_is_named(
    tmp_path: Path, name: str, text: str, fault: str
) -> None:
    result = check_layers(tmp_path, SOUND_TREE | {name: text})
    assert result.returncode == 1
    (line,) = result.stdout.splitlines()
    assert line.startswith(f"{name}:") and fault in line


def test_a_tree_without_sources_does_not_pass(tmp_path: Path) -> None:
    result = check_layers(tmp_path, {})
    assert result.returncode == 2 and "has no sources" in result.stderr

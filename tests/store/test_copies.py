"""Moving a file aside while other jobs may read it."""

import sys
import tempfile
from pathlib import Path

import pytest

from jupyter_gpujobs.store.copies import transfer


@pytest.mark.parametrize("disk", [None, pytest.param("/dev/shm", marks=pytest.mark.forking)])
@pytest.mark.parametrize("inside", ["", "weights"], ids=["file", "folder"])
def test_it_is_in_one_place_or_the_other_at_every_moment(tmp_path, disk, inside):
    with tempfile.TemporaryDirectory(dir=disk) as other:
        source, target, found = tmp_path / "best", Path(other, "originals", "best"), set()
        (source / inside).parent.mkdir(exist_ok=True)
        (source / inside).write_text("trial")
        sys.setprofile(lambda *_: found.add(any((e / inside).exists() for e in (source, target))))
        try:
            transfer(str(source), str(target))
        finally:
            sys.setprofile(None)
        assert found == {True}
        assert (target / inside).read_text() == "trial" and not source.exists()

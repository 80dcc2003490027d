"""Carrying an attempt's files from one folder to another as a stream of bytes."""

import pytest

from jupyter_gpujobs.cluster import transfer
from jupyter_gpujobs.store.layout import JobPaths
from jupyter_gpujobs.store.reports import ReportFollower

pytestmark = pytest.mark.heavy


@pytest.fixture
def there(tmp_path):
    paths = JobPaths(tmp_path / "there")
    paths.files.mkdir(parents=True)
    return paths


@pytest.fixture
def here(tmp_path):
    return JobPaths(tmp_path / "jobs/0")


def carry(source, receiver, piece=100_003):
    stream, reader = b"".join(source.last_frames()), transfer.FrameReader()
    for start in range(0, len(stream), piece):
        for message, data in reader.feed(stream[start : start + piece]):
            if message["kind"] == "grew":
                receiver.grow(message["name"], data)
            else:
                receiver.receive(message, data)


@pytest.mark.parametrize("size", [0, 1, transfer.CHUNK, 2 * transfer.CHUNK + 1])
def test_files_appear_whole_and_only_at_the_end(there, here, size):
    content = (b"\n\0" * size)[:size]
    for path in (there.log, there.result, there.files / "a\nmodel"):
        path.write_bytes(content)
    (there.files / "last").symlink_to("a\nmodel")
    (there.files / "dangling").symlink_to("nothing")
    receiver = transfer.Receiver(here)
    receiver.begin()
    carry(transfer.Sender(there, 0), receiver)
    assert not here.result.exists() and not list(here.files.iterdir())
    receiver.commit()
    assert {p.name: p.read_bytes() for p in here.files.iterdir()} == {
        "a\nmodel": content,
        "last": content,
    }
    assert here.result.read_bytes() == content and (not size or here.log.read_bytes() == content)


def test_a_report_that_a_lost_worker_cut_short_spoils_no_other(there, here):
    here.folder.mkdir(parents=True)
    here.reports.write_text('[1,0,0,{"loss":3}]\n[1,1,0,{"lo')
    there.reports.write_text('[2,0,0,{"loss":2}]\n')
    receiver = transfer.Receiver(here)
    receiver.begin()
    carry(transfer.Sender(there, 0), receiver, piece=1)
    assert [each.metrics["loss"] for each in ReportFollower(here.reports).reports()] == [3, 2]


def test_a_file_that_cannot_be_stored_keeps_the_result_out_and_the_old_files_in(there, here):
    there.result.write_text("result")
    receiver = transfer.Receiver(here)
    receiver.begin()
    (here.files / "old").touch()
    carry(transfer.Sender(there, 0), receiver)
    receiver.receive({"name": "files/no/folder", "offset": 0, "mode": 0o600}, b"")
    receiver.commit()
    assert receiver.error and not here.result.exists() and (here.files / "old").exists()


def test_variables_that_cannot_be_stored_keep_nothing_else_out(there, here):
    there.result.write_text("result")
    there.variables.write_bytes(bytes(2 * transfer.CHUNK))
    receiver = transfer.Receiver(here)
    receiver.begin()
    JobPaths(here.arriving).variables.symlink_to("no/folder")
    carry(transfer.Sender(there, 0), receiver)
    receiver.commit()
    assert not receiver.error and here.result.read_text() == "result"
    assert not here.variables.exists()


def test_a_name_cannot_leave_the_jobs_folder(there):
    for name in ("../outside", str(there.folder / "outside")):
        with pytest.raises(ValueError, match="outside"):
            transfer.receive_file(there.files, {"name": name, "offset": 0, "mode": 0o600}, b"")
    assert not (there.folder / "outside").exists()


def test_a_local_file_that_no_code_imports_does_not_travel(workspace):
    workspace.write("used.py", "VALUE = 1")
    workspace.write("tokens.py", "TOKEN = 'secret'")
    done = workspace.script("""
        import used
        from jupyter_gpujobs.shipping.modules.freezing import Frozen
        both = [Frozen(portable) for portable in (True, False)]
        for each in both: each.add(["used"], [])
        print([sorted(each.sources.keys() & {"used", "tokens"}) for each in both])
    """)
    assert done.stdout == "[['used'], ['tokens', 'used']]\n"

"""Files in a bucket, on a real S3-compatible server, and credentials in URIs."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from rl_service.credentials import redact
from rl_service.store.folder import TrialFolder
from rl_service.store.inventory import take_inventory
from rl_service.store.location import Location
from tests.helpers import experiment_of
from tests.lab import Lab
from tests.recorded import BASE
from tests.servers import bucket


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with closing(Lab(tmp_path_factory.mktemp("bucket"))) as lab:
        yield pickle.loads(pickle.dumps(Location.of(bucket(lab))))


@pytest.mark.parametrize("contents", [b"", b"short", bytes(range(256)) * 50_000], ids=len)
def test_a_write_that_fails_leaves_the_old_file(folder, contents):
    with (folder / "file").create() as stream:
        stream.write(contents)
    with pytest.raises(ZeroDivisionError), (folder / "file").create() as stream:
        stream.write(b"a part")
        stream.write(1 / 0)
    assert (folder / "file").read_bytes() == contents


def test_a_file_that_grows_during_a_read_is_read_whole(folder):
    file, lengths = folder / "status.json", []
    file.write_json([])
    with ThreadPoolExecutor() as pool:
        writer = pool.submit(lambda: [file.write_json([0] * count) for count in range(60)])
        while not writer.done():
            lengths.append(len(file.read_json()))
    assert lengths == sorted(lengths) and file.read_json() == [0] * 59


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("at postgresql://me:p@ss/w@host/db now", "at postgresql://***@host/db now"),
        ("s3://bucket/x?region=eu&access_key=AK", "s3://bucket/x?region=eu&access_key=***"),
        ("mssql:///?odbc_connect=UID%3Dme%3BPWD%3Dhunter2", "mssql:///?odbc_connect=***"),
        ("http://host:5000/a@b", "http://host:5000/a@b"),
    ],
)
def test_credentials_are_hidden(text, shown):
    assert redact(text) == shown


def test_a_trial_in_a_bucket_is_listed_and_deleted_without_its_neighbour(folder):
    [trial] = experiment_of(BASE, check=False).trials
    output = folder / "upkeep"
    old, new = TrialFolder(output / "spec/trial"), TrialFolder(output / "spec/trial-2")
    for each in (old, new):
        each.create(trial)
    (old.root / "snapshots/1.pt").write_bytes(bytes(50_000))
    old.set_superseded("of an edit")
    assert [(entry.superseded, entry.size > 50_000) for entry in take_inventory(output)] == [
        ("of an edit", True),
        (None, False),
    ]
    old.delete()
    assert [entry.folder for entry in take_inventory(output)] == [new] and not old.root.size()

import json

from sliceyard.specs import storage
from support.commands import sliceyard
from support.deployed import make_bucket


def test_the_data_command_reads_a_bucket_and_names_expired_credentials(google, pairs, tmp_path):
    make_bucket("pairs")
    storage.copy(pairs, storage.locate("gs://pairs/a b.jsonl"))
    shown = sliceyard("data", "gs://pairs/a b.jsonl", "--json")
    assert list(map(json.loads, shown.stdout.splitlines())) == list(map(json.loads, pairs.read_text().splitlines()))
    assert sliceyard("data", "gs://pairs/absent.jsonl").returncode == 2
    expired = sliceyard("data", "gs://pairs/a b.jsonl", env=google.environment(tmp_path, expired=True))
    assert expired.returncode == 1 and "gcloud auth login" in expired.stderr


def test_removing_a_folder_leaves_its_neighbours(google):
    make_bucket("removal")
    root = storage.locate("gs://removal")
    for name in ("run/a", "run/deep/b", "run-2/c"):
        storage.write_bytes(root / name, b"x")
    storage.remove(root / "run")
    storage.remove(root / "absent")
    assert root.fs.find("removal") == ["removal/run-2/c"]

import pytest
from pydantic import ValidationError

from sliceyard.components import GcsBucket, GcsBucketArgs, InputError
from support.planning import SITE, render

NAME = "test-project-dev-data"


def bucket(found=(), **args):
    invokes = {"gcp:storage/getBuckets:getBuckets": lambda asked: {"buckets": list(found)}}
    return render(lambda: GcsBucket("data", GcsBucketArgs(**args), site=SITE), invokes=invokes)


def listed(name=NAME, stack="dev", location="US-EAST5"):
    return {"name": name, "labels": {"sliceyard-stack": stack}, "location": location}


def test_it_is_private_versioned_and_in_the_region():
    planned = bucket()
    inputs = planned["data-bucket"].inputs
    assert (inputs["name"], inputs["location"]) == (NAME, "US-EAST5")
    assert (inputs["uniformBucketLevelAccess"], inputs["publicAccessPrevention"]) == (True, "enforced")
    assert inputs["versioning"] == {"enabled": True}
    assert planned.parent(planned["data-bucket"]).type == "sliceyard:index:GcsBucket"


def test_no_lifecycle_rule_deletes_live_data_outside_scratch():
    rules = bucket(scratch_ttl_days=3, old_version_ttl_days=9)["data-bucket"].inputs["lifecycleRules"]
    assert [rule["condition"] for rule in rules if rule["action"]["type"] == "Delete"] == [
        {"age": 3, "matchesPrefixes": ["scratch/"]},
        {"daysSinceNoncurrentTime": 9, "withState": "ARCHIVED"},
    ]


def test_destroy_keeps_the_data_and_still_succeeds():
    kept = bucket()["data-bucket"]
    assert (kept.inputs["forceDestroy"], kept.options["retainOnDelete"]) == (False, True)
    assert "import" not in kept.options


def test_a_disposable_bucket_goes_with_its_data():
    disposable = bucket(disposable=True)["data-bucket"]
    assert disposable.inputs["forceDestroy"] is True
    assert "retainOnDelete" not in disposable.options


def test_the_next_up_adopts_the_kept_bucket():
    assert bucket([listed(f"{NAME}-2"), listed()])["data-bucket"].options["import"] == NAME
    assert "import" not in bucket([listed(f"{NAME}-2")])["data-bucket"].options


def test_a_stack_that_changes_region_keeps_its_bucket_and_says_so():
    planned = bucket([listed(location="EUROPE-WEST4")])
    assert planned["data-bucket"].inputs["location"] == "EUROPE-WEST4"
    assert "stays in EUROPE-WEST4" in planned.recording.warnings[0]


def test_a_bucket_of_that_name_that_is_not_ours_is_never_adopted():
    with pytest.raises(InputError, match=f"set `existing: {NAME}`"):
        bucket([listed(stack="other")], disposable=True)


def test_an_existing_bucket_is_only_read():
    [attached] = bucket(existing="gs://theirs/").of_kind("Bucket")
    assert (attached.inputs, attached.options) == ({}, {"id": "theirs"})
    with pytest.raises(ValidationError, match="never changed or deleted"):
        GcsBucketArgs(existing="theirs", disposable=True)


def test_a_hierarchical_namespace_replaces_versioning():
    inputs = bucket(hierarchical_namespace=True)["data-bucket"].inputs
    assert (inputs["hierarchicalNamespace"], inputs["versioning"]) == ({"enabled": True}, {"enabled": False})
    with pytest.raises(ValidationError, match="not both"):
        GcsBucketArgs(hierarchical_namespace=True, versioning=True)


def test_grants_are_additive_on_the_bucket_and_cover_its_metadata():
    def program():
        data = GcsBucket("data", site=SITE)
        data.grant_read("team", "group:team@example.com")
        data.grant_write("job", "serviceAccount:job@example.com")

    planned = render(program)
    grants = planned.of_kind("BucketIAMMember")
    assert {(grant.inputs["member"].split(":")[0], grant.inputs["role"]) for grant in grants} == {
        ("group", "roles/storage.objectViewer"),
        ("group", "roles/storage.legacyBucketReader"),
        ("serviceAccount", "roles/storage.objectAdmin"),
        ("serviceAccount", "roles/storage.legacyBucketReader"),
    }
    for grant in grants:
        assert planned.waits_for(grant.name) == {"data-bucket"}
        assert "retainOnDelete" not in grant.options | planned.parent(grant).options


def test_a_mount_sets_the_annotation_the_volume_and_every_container():
    template, mounted = {"spec": {"containers": [{"name": "a"}, {"name": "b"}]}}, []
    render(lambda: mounted.append(GcsBucket("data", site=SITE).mount(template, read_only=True)))
    [pod] = mounted
    [volume] = pod["spec"]["volumes"]
    assert pod["metadata"]["annotations"]["gke-gcsfuse/volumes"] == "true"
    assert volume["csi"]["volumeAttributes"]["bucketName"] == NAME
    assert "implicit-dirs" in volume["csi"]["volumeAttributes"]["mountOptions"]
    mount = {"name": volume["name"], "mountPath": "/buckets/data", "readOnly": True}
    assert [container["volumeMounts"] for container in pod["spec"]["containers"]] == [[mount], [mount]]
    assert "volumes" not in template["spec"]

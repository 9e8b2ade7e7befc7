"""The schema for editors, under a real validator."""

import json

import pytest
from jsonschema import Draft7Validator
from ruamel.yaml import YAML

from sliceyard.stacks.scaffold import project_files, stack_text
from sliceyard.stacks.settings import Settings
from sliceyard.stacks.stack_file import shipped_stacks
from sliceyard.stacks.validation import validate
from support.manual import pages, schema, settings, snippets

VALIDATOR = Draft7Validator(json.loads(pages.SCHEMA.read_text()))
SECTIONS = dict(settings.sections(schema.exact()))
VALUES = [
    *(None, "", {}, [], True, 0, 1, 1.0, 0.25, 20, 2048, "20", "1e-5", "True", "no", "a", ["a"], [1], [True], {"a": 1}),
    *({"A": True}, {"a": None}, "{}", "Spot", "on-demand", "FLEX_START", " Regular", {"reservation": "a"}, "v6e-8"),
]
# What makes a section valid, so that one key at a time can be tried in it.
REQUIRED = {
    "topology": "2x4",
    "machineType": "n1-standard-8",
    "type": "nvidia-tesla-t4",
    "reservation": "mine",
    "count": 1,
    "url": "https://judge.example/v1",
    "model": "judge",
    "nodeCount": 1,
    "source": "a/b",
    "to": "a@example.com",
    "sender": "a@example.com",
    "smtpServer": "example.com:587",
    "merge": {"a": 1},
    "start": "03:00",
    "hostname": "model.example.com",
    "max": 2,
    "location": "us-east5",
    "range": "10.0.0.0/20",
    "algorithm": "PPO",
    "minReturn": 1,
    "experiments": [{"algorithm": "PPO", "environment": "a", "minReturn": 1}],
}


def errors(text):
    return [error.message for error in VALIDATOR.iter_errors(YAML(typ="safe").load(text))]


def within(path, entries):
    """The settings that have these entries in the section at this path."""
    required = SECTIONS[path].get("required", []) if path in SECTIONS else []
    entries = (
        {key: REQUIRED.get(key, "a") for key in required} | ({"name": "a"} if path == "patches[N]" else {}) | entries
    )
    if not path:
        return entries
    parent, _, key = path.rpartition(".")
    key, value = (key.removesuffix("[N]"), [entries]) if key.endswith("[N]") else (key, entries)
    name = "n1-standard-8" if "machineConfigs" in path else "main"
    return within(parent, {name if key == "NAME" else key: value})


def as_file(raw):
    return {"config": {f"sliceyard:{key}": value for key, value in raw.items()}}


def test_it_is_a_schema_that_the_shipped_stacks_and_the_manuals_pass():
    Draft7Validator.check_schema(VALIDATOR.schema)
    stacks = {name: path.read_text() for name, path in shipped_stacks().items()} | snippets.stacks()
    assert {name: found for name, text in stacks.items() if (found := errors(text))} == {}


@pytest.mark.parametrize("name", shipped_stacks())
def test_a_new_project_points_editors_to_its_copy(name):
    files = project_files("mine", name, stack_text(name, "test-project", None)[0], None)
    assert files[f"stacks/Pulumi.{name}.yaml"].startswith("# yaml-language-server: $schema=stack.schema.json\n")
    assert json.loads(files["stacks/stack.schema.json"]) == VALIDATOR.schema


@pytest.mark.parametrize("path", settings.first_paths(schema.exact()).values())
def test_it_passes_whatever_the_settings_take_and_flags_an_unknown_key(path):
    tried = [within(path, {key: value}) for key in SECTIONS[path]["properties"] for value in VALUES]
    taken = [raw for raw in tried if not validate(Settings, raw, "")[1]]
    assert taken, "REQUIRED lacks a valid value for this section"
    assert [raw for raw in taken if not VALIDATOR.is_valid(as_file(raw))] == []
    assert not VALIDATOR.is_valid(as_file(within(path, {"mistyped": 1})))


def test_it_passes_what_pulumi_writes_and_the_other_spellings():
    text = """
    secretsprovider: passphrase
    encryptionsalt: v1:abc
    config:
      gcp:zone: us-east5-b
      kubernetes:enableServerSideApply: "true"
      sliceyard:hfToken: {secure: v1:abc}
      sliceyard:protect: "true"
      sliceyard:monitoring: '{"retentionDays": 3}'
      sliceyard:a4x_max_pools: {rack0: {node_count: 2, reservation: mine}}
      zone: us-east5-b
    """
    assert errors(text) == []


@pytest.mark.parametrize(
    "text",
    [
        "sliceyard:zone: us-east5-b",
        "config: {tpuSlice: {}}",
        "config: {sliceyard:tpuSlices: {main: {}}}",
        "config: {sliceyard:tpuSlices: {main: {topology: 2x4, capacity: cheap}}}",
        "config: {sliceyard:tpuSlices: {main: {topology: 2x4, capacity: {reserved: mine}}}}",
        "config: {sliceyard:tpuSlices: {main: {topology: 2x4, minSlices: -1}}}",
        "config: {sliceyard:tpuSlices: {main: {topology: 2x4, minSlices: two}}}",
        "config: {sliceyard:cluster: {version: 1.30}}",
        "config: {sliceyard:protect: maybe}",
    ],
)
def test_it_flags_a_mistake(text):
    assert errors(text)

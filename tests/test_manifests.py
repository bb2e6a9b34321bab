"""The files in cluster/ and docker/, against their schemas. No cloud, Kubernetes or Docker engine is used."""

import gzip
import json
import os
import shlex
import shutil
import subprocess
from importlib import metadata, resources

import jsonschema
import pytest
import yaml

from rl_service.spec.load import Options, load_experiments
from tests.lab import ROOT

CRDS = ROOT.parent / "shared/data/kuberay"
SECRETS = {"RAY_AUTH_TOKEN": "a-token", "POSTGRES_PASSWORD": "a-password"}


def read(name):
    return yaml.safe_load((ROOT / name).read_text())


def closed(schema):
    """Kubernetes drops unknown fields in silence. This forbids them."""
    if not isinstance(schema, dict):
        return schema
    strict = {key: closed(value) for key, value in schema.items()}
    if schema.get("type") == "object" and "properties" in schema:
        strict["additionalProperties"] = False
    return strict


def crd(plural):
    if not CRDS.exists():
        pytest.skip("needs KubeRay's CRDs")
    text = gzip.decompress((CRDS / f"ray.io_{plural}.yaml.gz").read_bytes())
    versions = yaml.load(text, yaml.CSafeLoader)["spec"]["versions"]
    return closed(next(version for version in versions if version["name"] == "v1")["schema"]["openAPIV3Schema"])


@pytest.mark.parametrize("kind", ["raycluster", "jobs/rayjob"])
def test_kuberay_manifests_fit_their_crds_and_a_typo_does_not(kind):
    manifest, validator = (
        read(f"cluster/kuberay/{kind}.yaml"),
        jsonschema.Draft4Validator(crd(f"{os.path.basename(kind)}s")),
    )
    validator.validate(manifest)
    manifest["spec"]["rayVerson"] = "1"
    assert not validator.is_valid(manifest)


def test_the_mlflow_pod_fits_the_schema_of_a_pod():
    head = crd("rayclusters")["properties"]["spec"]["properties"]["headGroupSpec"]
    deployment, _ = yaml.safe_load_all((ROOT / "cluster/kuberay/mlflow.yaml").read_text())
    jsonschema.Draft4Validator(head["properties"]["template"]).validate(deployment["spec"]["template"])


def test_the_kuberay_cluster_has_our_ray_a_token_and_the_output_on_every_node():
    spec = read("cluster/kuberay/raycluster.yaml")["spec"]
    assert (spec["rayVersion"], spec["authOptions"]) == (metadata.version("ray"), {"mode": "token"})
    for group in (spec["headGroupSpec"], *spec["workerGroupSpecs"]):
        [node] = group["template"]["spec"]["containers"]
        variables = {entry["name"]: entry["value"] for entry in node["env"]}
        assert variables["RL_SERVICE_OUTPUT"] == node["volumeMounts"][0]["mountPath"]
        assert variables["RAY_USAGE_STATS_ENABLED"] == "0"


def test_the_kuberay_job_names_specs_that_exist():
    _, _, *specs, _, profile = shlex.split(read("cluster/kuberay/jobs/rayjob.yaml")["spec"]["entrypoint"])
    assert len(load_experiments(specs, Options(profile=profile))) == 2


def test_the_launcher_file_fits_the_schema_of_ray():
    schema = json.loads((resources.files("ray") / "autoscaler/ray-schema.json").read_text())
    jsonschema.validate(read("cluster/aws.yaml"), schema)


@pytest.mark.skipif(not shutil.which("docker-compose"), reason="needs docker-compose")
def test_the_compose_file_needs_its_secrets_and_publishes_only_on_loopback():
    command = ["docker-compose", "-f", ROOT / "docker/compose.yaml", "config", "--format", "json"]
    bare = {"PATH": os.environ["PATH"]}
    refused = subprocess.run(command, env=bare, capture_output=True, text=True)
    assert refused.returncode and "set it to" in refused.stderr
    services = json.loads(subprocess.check_output(command, env=bare | SECRETS))["services"]
    assert [port["host_ip"] for service in services.values() for port in service.get("ports", [])] == ["127.0.0.1"] * 2

"""deploy/helm/, rendered by Helm and checked against Kubernetes' own schemas."""

import json
import tomllib
from importlib.metadata import version

import pytest
import yaml
from kubernetes_validate import validate

from tests.deploy.support import DEPLOY, TOKEN, assert_starts, final_stage, tool

pytestmark = pytest.mark.helm

CHART = DEPLOY / "helm" / "erelong"
ODD_TEXT = 'a "b" <c> \\ d: #é'
EVERYTHING = {
    "image": {"repository": "site/erelong", "tag": "1-gpu", "pullSecrets": ["puller"]},
    "settings": {"brokers": ["127.0.0.1:9092", "127.0.0.2:9092"], "topic_prefix": "site"},
    "worker": {
        "ipv6": True,
        "settings": {
            "checkpoint_every": 300,
            "private": True,
            "members": ["last2", "grtp"],
            "ingest_token_file": "/etc/erelong/secrets/ingest-token",
        },
        "podAnnotations": {"note": ODD_TEXT},
        "nodeSelector": {"pool": "services"},
    },
    "trainer": {
        "enabled": True,
        "gpu": True,
        "secret": "trainer",
        "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists"}],
    },
}


def template(values, release="site", expect=0):
    return tool("helm", "template", release, CHART, "--values", "-", input=json.dumps(values), expect=expect)


def render(values, release="site"):
    """The objects, by kind and role."""
    objects = yaml.safe_load_all(template(values, release).stdout)
    return {(one["kind"], one["metadata"]["labels"]["app.kubernetes.io/component"]): one for one in objects}


def pod(objects, role):
    return objects["Deployment", role]["spec"]["template"]


@pytest.fixture(scope="module", params=[{}, EVERYTHING], ids=["defaults", "everything"])
def objects(request):
    return render(request.param)


def test_the_chart_passes_lint_and_has_the_projects_version():
    tool("helm", "lint", "--strict", CHART)
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version("erelong")


def test_kubernetes_schemas_take_every_object(objects):
    assert {validate(one, "1.37", strict=True) for one in objects.values()} == {"1.37"}


def test_erelong_takes_each_pods_arguments_and_files(objects, tmp_path):
    for role in (role for kind, role in objects if kind == "Deployment"):
        spec, root = pod(objects, role)["spec"], tmp_path / role
        (container,), volumes = spec["containers"], {one["name"]: one for one in spec["volumes"]}
        for mount in container["volumeMounts"]:
            volume, files = volumes[mount["name"]], {}
            if "configMap" in volume:
                assert volume["configMap"]["name"] == objects["ConfigMap", "settings"]["metadata"]["name"]
                files = objects["ConfigMap", "settings"]["data"]
            elif "secret" in volume:
                files = {"read-token": TOKEN, "ingest-token": TOKEN[::-1]}
            (folder := root / mount["mountPath"][1:]).mkdir(parents=True)
            for name, text in files.items():
                (folder / name).write_text(text.replace('"/', f'"{root}/'))
        address = "::1" if "--listen=[::]:8642" in container["args"] else "127.0.0.1"
        tokens = {one["name"]: TOKEN for one in container["env"] if one["name"] == "ERELONG_READ_TOKEN"}
        args = [one.replace("=/", f"={root}/").replace("$(POD_IP)", address) for one in container["args"]]
        assert_starts(args, tokens)


def test_pods_run_as_the_images_user_and_can_write_its_volume(objects):
    spec = pod(objects, "worker")["spec"]
    assert "{runAsUser}:{runAsGroup}".format(**spec["securityContext"]) == final_stage("USER")
    assert {"name": "data", "mountPath": final_stage("VOLUME")} in spec["containers"][0]["volumeMounts"]


def test_workers_share_the_operator_token_and_start_without_one(objects):
    (container,) = pod(objects, "worker")["spec"]["containers"]
    source = {one["name"]: one["valueFrom"] for one in container["env"]}["ERELONG_OPERATOR_TOKEN"]
    assert source == {"secretKeyRef": {"name": "erelong", "key": "operator-token", "optional": True}}


def test_the_service_reaches_the_workers_and_not_the_trainer():
    objects = render(EVERYTHING)
    selector = objects["Service", "worker"]["spec"]["selector"].items()
    assert selector <= pod(objects, "worker")["metadata"]["labels"].items()
    assert not selector <= pod(objects, "trainer")["metadata"]["labels"].items()


def test_each_pod_monitor_finds_its_pods_port_and_sends_the_read_token():
    objects = render(EVERYTHING | {"podMonitors": {"enabled": True, "labels": {"release": "metrics"}}})
    for role in ("worker", "trainer"):
        monitor, scraped = objects["PodMonitor", role], pod(objects, role)
        [endpoint], [port] = monitor["spec"]["podMetricsEndpoints"], scraped["spec"]["containers"][0]["ports"]
        assert monitor["metadata"]["labels"]["release"] == "metrics"
        assert monitor["spec"]["selector"]["matchLabels"] == scraped["metadata"]["labels"]
        assert endpoint["port"] == port["name"]
        assert endpoint["authorization"]["credentials"] == {"name": "erelong", "key": "read-token"}
        assert endpoint["relabelings"][0]["replacement"].startswith("erelong")


@pytest.mark.parametrize(("gpu", "device", "count"), [(True, "cuda", 1), (False, "cpu", None)])
def test_the_trainer_uses_a_gpu_only_if_it_has_asked_for_one(gpu, device, count):
    (container,) = pod(render({"trainer": {"enabled": True, "gpu": gpu}}), "trainer")["spec"]["containers"]
    assert f"--device={device}" in container["args"]
    assert container["resources"]["limits"].get("nvidia.com/gpu") == count


def test_a_setting_arrives_as_written_and_restarts_the_pods():
    plain, changed = render({}), render({"worker": {"settings": {"kafka_user": ODD_TEXT}}})
    assert tomllib.loads(changed["ConfigMap", "settings"]["data"]["erelong.toml"])["worker"] == {"kafka_user": ODD_TEXT}
    assert pod(plain, "worker")["metadata"]["annotations"] != pod(changed, "worker")["metadata"]["annotations"]


def test_the_longest_release_name_gives_names_that_fit():
    assert max(len(one["metadata"]["name"]) for one in render(EVERYTHING, "x" * 53).values()) <= 63


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"worker": {"replica": 3}}, "replica"),
        ({"worker": {"secret": ""}}, "secret"),
        ({"settings": {"brokers": None}}, "brokers"),
        ({"settings": {"kafka_password": "hunter2"}}, "kafka_password"),
        ({"worker": {"settings": {"listen": "0.0.0.0:80"}}}, "listen"),
    ],
)
def test_a_mistake_in_the_values_is_named(values, named):
    assert named in template(values, expect=1).stderr

"""The Kubernetes manifests, as kubectl renders them. No command here needs a cluster."""

import json
import os
import re
import subprocess

import pytest

from stack import ROOT, programs
from stack.daemons import UNSTALE, environment
from unstale import settings
from unstale.settings import loading

FOLDER = ROOT / "deploy/kubernetes"


def kubectl(*arguments, given=""):
    command = [programs.folder_of(programs.KUBECTL) / "kubectl", *arguments]
    env = {"KUBECONFIG": os.devnull}
    done = subprocess.run(command, input=given, env=env, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def edited(document, *edit):
    return json.loads(kubectl(*edit, "--local", "--filename=-", "--output=json", given=document))


@pytest.fixture(scope="module")
def objects(beyond_redis):
    documents = kubectl("kustomize", FOLDER).split("\n---\n")
    return [edited(each, "patch", "--type=merge", "--patch={}") for each in documents]


@pytest.fixture(scope="module")
def deployment(objects):
    (found,) = [each for each in objects if each["kind"] == "Deployment"]
    return found


@pytest.fixture(scope="module")
def pod(deployment):
    return deployment["spec"]["template"]["spec"]


@pytest.fixture(scope="module")
def config_maps(objects):
    return {each["metadata"]["name"]: each["data"] for each in objects if "data" in each}


def named(items):
    return {each["name"]: each for each in items}


@pytest.fixture(scope="module")
def sidecar(pod):
    return named(pod["containers"])["sidecar"]


@pytest.fixture(scope="module")
def connect(pod):
    return named(pod["containers"])["connect"]


def volume_at(path, container, pod):
    (mount,) = [each for each in container["volumeMounts"] if each["mountPath"] == path]
    assert "subPath" not in mount
    return named(pod["volumes"])[mount["name"]]


def properties(text):
    return dict(re.findall(r"^([^#=\n]+)=(.*)$", text, re.MULTILINE))


@pytest.fixture(scope="module")
def worker(connect, pod, config_maps):
    """The settings in the file that Connect's command names."""
    folder, _, name = connect["command"][-1].rpartition("/")
    return properties(config_maps[volume_at(folder, connect, pod)["configMap"]["name"]][name])


@pytest.fixture(scope="module")
def connector_map(sidecar, pod):
    folder = named(sidecar["env"])["UNSTALE_CONNECTORS"]["value"]
    return volume_at(folder, sidecar, pod)["configMap"]["name"]


def leaves(value, path=""):
    if not isinstance(value, dict | list):
        return {(path, value)}
    children = value.items() if isinstance(value, dict) else enumerate(value)
    return {leaf for key, child in children for leaf in leaves(child, f"{path}/{key}")}


def test_kubernetes_knows_every_field_of_the_deployment(deployment):
    def dropped(document):
        """`set` reads it into Kubernetes's own types, which have no room for other fields."""
        typed = edited(json.dumps(document), "set", "image", "sidecar=another")
        return {path.rpartition("/")[2] for path, _ in leaves(document) - leaves(typed)}

    assert dropped(deployment) == {"image"}
    misspelt = json.loads(json.dumps(deployment).replace("readOnlyRoot", "readonlyRoot"))
    assert dropped(misspelt) == {"image", "readonlyRootFilesystem"}


def test_both_containers_are_unprivileged_and_have_resources(pod, connect):
    account = pod["securityContext"]
    assert account["runAsNonRoot"]
    assert min(account["runAsUser"], account["runAsGroup"], account["fsGroup"]) > 0
    assert pod["automountServiceAccountToken"] is False
    for container in pod["containers"]:
        assert container["securityContext"] == {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        }
        assert container["resources"]["requests"].keys() == {"cpu", "memory"}
        assert "memory" in container["resources"]["limits"]
    assert "emptyDir" in volume_at("/tmp", connect, pod)


def test_no_probe_depends_on_another_service(pod):
    asked = {
        (container["name"], kind): probe.get("httpGet", {}).get("path")
        for container in pod["containers"]
        for kind, probe in container.items()
        if kind.endswith("Probe")
    }
    assert {probe: path for probe, path in asked.items() if path} == {
        ("sidecar", "livenessProbe"): "/livez",
        ("sidecar", "readinessProbe"): "/readyz",
    }


def test_the_sidecars_variables_are_settings_with_valid_values(pod, sidecar, connect, worker):
    env = named(sidecar["env"])
    assert env.keys() <= set(map(settings.variable, settings.OPTIONS))
    assert pod["enableServiceLinks"] is False
    loaded = loading.load({}, {name: each.get("value", "") for name, each in env.items()})
    assert loaded.listen == ("0.0.0.0", named(sidecar["ports"])["http"]["containerPort"])
    port = named(connect["ports"])["connect"]["containerPort"]
    assert loaded.connect_url.endswith(f":{port}")
    assert worker["listeners"].endswith(f":{port}")


def test_the_service_leads_to_the_sidecar_alone(objects, deployment, sidecar):
    (service,) = [each["spec"] for each in objects if each["kind"] == "Service"]
    assert service["selector"] == deployment["spec"]["template"]["metadata"]["labels"]
    assert {port["targetPort"] for port in service["ports"]} == named(sidecar["ports"]).keys()


def test_only_an_edited_connector_leaves_the_pods_running(pod, config_maps, connector_map):
    assert connector_map == "unstale-connectors"
    (hashed,) = config_maps.keys() - {connector_map}
    assert re.fullmatch(r"unstale-settings-\w{10}", hashed)
    variables = [each for container in pod["containers"] for each in container["env"]]
    references = [each.get("valueFrom", {}).get("configMapKeyRef") for each in variables]
    assert {(each["name"], each["key"]) for each in references if each} == {(hashed, "kafka")}
    assert "kafka" in config_maps[hashed]


def test_the_connectors_pass_check(config_maps, connector_map, tmp_path):
    assert config_maps[connector_map].keys() == {
        path.name for path in (FOLDER / "connectors").iterdir()
    }
    for name, text in config_maps[connector_map].items():
        (tmp_path / name).write_text(text)
    command = [*UNSTALE, "check", tmp_path]
    done = subprocess.run(command, env=environment({}), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_secrets_come_from_secrets(objects, pod, connect, sidecar, worker, config_maps):
    assert "Secret" not in {each["kind"] for each in objects}
    bank = json.loads(config_maps["unstale-connectors"]["bank.json"])["config"]
    provider, folder = re.fullmatch(r"\$\{(\w+):(.+):[\w-]+\}", bank["database.password"]).groups()
    assert provider in worker["config.providers"].split(",")
    assert worker[f"config.providers.{provider}.param.allowed.paths"] == folder
    assert "secret" in volume_at(folder, connect, pod)
    for name in ("UNSTALE_REDIS_URL", "UNSTALE_DATABASE_URL"):
        assert "secretKeyRef" in named(sidecar["env"])[name]["valueFrom"]


def test_connect_is_set_up_as_in_the_stack_but_for_a_cluster(worker, connect):
    tested = properties((ROOT / "stack/connect.properties").read_text())
    for key in ("rest.extension.classes", "plugin.discovery", "scheduled.rebalance.max.delay.ms"):
        assert worker[key] == tested[key]
    for topic in ("config", "offset", "status"):
        assert worker[f"{topic}.storage.replication.factor"] == "3"
    env = named(connect["env"])
    used = {key: text[6:-1] for key, text in worker.items() if text.startswith("${env:")}
    for name in used.values():
        assert name in env
        assert re.fullmatch(worker["config.providers.env.param.allowlist.pattern"], name)
    advertised = env[used["rest.advertised.host.name"]]
    assert advertised["valueFrom"] == {"fieldRef": {"fieldPath": "status.podIP"}}

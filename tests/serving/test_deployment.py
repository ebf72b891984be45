"""The deployment's files agree with TF Serving's messages, Kubernetes' schemas and each other."""

import copy
import json
import re
from datetime import timedelta
from pathlib import Path, PurePosixPath

import kubernetes_validate
import pytest
import tensorflow as tf
import yaml
from google.protobuf import descriptor_pb2, message_factory, text_format
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tensorflow_serving.config.model_server_config_pb2 import ModelServerConfig

from pipeline.cli import app
from pipeline.config import build_config, read_values
from preprocessing.object_store import LEASE
from serving.settings import MODEL_NAME

ROOT = Path(__file__).parents[2]
STAGE = re.search(
    r"FROM tensorflow/serving:(\S+) AS serving\n(.*?)\n\n", (ROOT / "Dockerfile").read_text(), re.S
)
SERVICE = yaml.safe_load((ROOT / "compose.yaml").read_text())["services"]["nextitem"]
# tensorflow-serving-api leaves out monitoring_config.proto. These are its fields.
MONITORING = """
    name: "monitoring_config.proto" syntax: "proto3"
    message_type {
        name: "PrometheusConfig"
        field { name: "enable" number: 1 type: TYPE_BOOL }
        field { name: "path" number: 2 type: TYPE_STRING }
    }
    message_type {
        name: "MonitoringConfig"
        field { name: "prometheus_config" number: 1 type_name: ".PrometheusConfig" }
    }
"""
KUBERNETES = ROOT / "deploy/kubernetes"
KUSTOMIZATION = yaml.safe_load((KUBERNETES / "kustomization.yaml").read_text())
MANIFESTS = {
    (manifest["kind"], manifest["metadata"]["name"]): manifest
    for name in KUSTOMIZATION["resources"]
    for manifest in yaml.safe_load_all((KUBERNETES / name).read_text())
}
RELEASES = "1.31", "1.37"  # The first with a stable podFailurePolicy, and the newest.
CRON_JOB = MANIFESTS["CronJob", "nextitem-nightly"]
DEPLOYMENT = MANIFESTS["Deployment", "nextitem-serving"]
JOB = CRON_JOB["spec"]["jobTemplate"]["spec"]
JOB_POD, SERVER_POD = JOB["template"]["spec"], DEPLOYMENT["spec"]["template"]["spec"]
[TRAINER], [SERVER] = JOB_POD["containers"], SERVER_POD["containers"]


def parse(name, message):
    return text_format.Parse((ROOT / "deploy" / name).read_text(), message)


def server_flags():
    command = json.loads(STAGE[2].partition("ENTRYPOINT")[2].replace("\\\n", ""))
    return dict(flag.split("=") for flag in command[1:])


def test_the_server_waits_for_the_longest_upload_and_the_docs_say_how():
    flags, page = server_flags(), (ROOT / "docs/deployment.md").read_text(encoding="utf-8")
    retries = int(flags.get("--max_num_load_retries", 5))
    interval = timedelta(microseconds=int(flags.get("--load_retry_interval_micros", 60_000_000)))
    assert retries * interval > LEASE
    assert int(flags["--num_load_threads"]) > 1
    assert all(f"{flag}={value}" in page for flag, value in flags.items() if "load" in flag)


def test_the_image_is_of_the_tensorflow_that_exports():
    assert STAGE[1].split(".")[:2] == tf.__version__.split(".")[:2]


def test_the_model_is_configured_where_compose_mounts_it():
    [model] = parse("models.config", ModelServerConfig()).model_config_list.config
    assert (model.name, model.base_path) == (MODEL_NAME, SERVICE["volumes"][0]["target"])


def test_monitoring_is_on():
    file = text_format.Parse(MONITORING, descriptor_pb2.FileDescriptorProto())
    config = parse("monitoring.config", message_factory.GetMessages([file])["MonitoringConfig"]())
    assert config.prometheus_config.enable


def test_the_command_has_its_files_and_its_ports_stay_on_loopback():
    flags = server_flags()
    *sources, target = re.search(r"COPY (.*)", STAGE[2])[1].split()
    assert {flags["--model_config_file"], flags["--monitoring_config_file"]} == {
        target + (ROOT / source).resolve(strict=True).name for source in sources
    }
    ports = flags["--port"], flags["--rest_api_port"]
    assert SERVICE["ports"] == [f"127.0.0.1:{port}:{port}" for port in ports]


def test_the_graph_holds_only_operations_that_the_stock_server_has(exported):
    saved = SavedModel.FromString((exported("cafe") / "saved_model.pb").read_bytes())
    functions = saved.meta_graphs[0].graph_def.library.function
    nodes = [node for function in functions for node in function.node_def]
    assert not [node.op for node in nodes if re.search("PyFunc|Xla|Scann", node.op)]
    assert not [part for part in (*functions, *nodes) if part.attr["_XlaMustCompile"].b]


def nightly_arguments():
    command, bound, _ = app.parse_args(TRAINER["args"], print_error=False, exit_on_error=False)
    assert command.__name__ == "run"
    return bound.arguments


def locate(pod, path):
    """Return the manifest of the volume under a path, the path within it, and if it is writable."""
    path, mounts = PurePosixPath(path), pod["containers"][0]["volumeMounts"]
    [mount] = (mount for mount in mounts if path.is_relative_to(mount["mountPath"]))
    [volume] = (volume for volume in pod["volumes"] if volume["name"] == mount["name"])
    inner = str(mount.get("subPath", "") / path.relative_to(mount["mountPath"]))
    if "configMap" in volume:
        return MANIFESTS["ConfigMap", volume["configMap"]["name"]], inner, False
    claim = volume["persistentVolumeClaim"]
    writable = not (mount.get("readOnly") or claim.get("readOnly"))
    return MANIFESTS["PersistentVolumeClaim", claim["claimName"]], inner, writable


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize("key", MANIFESTS, ids="/".join)
def test_the_manifests_fit_the_schemas_of_kubernetes(key, release):
    assert kubernetes_validate.validate(MANIFESTS[key], release, strict=True) == release


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize(
    ("manifest", "path", "value", "complaint"),
    [
        (CRON_JOB, "spec.backoffLimit", 2, "'backoffLimit' was unexpected"),
        (CRON_JOB, "spec.jobTemplate.spec.backoffLimit", "two", "'two' is not of type"),
        (CRON_JOB, "spec.jobTemplate.spec.podFailurePolicy", {}, "'rules' is a required"),
        (DEPLOYMENT, "spec.template.spec.containers.0.volumeMounts.0.readonly", True, "'readonly'"),
    ],
)
def test_a_wrong_field_is_caught(manifest, path, value, complaint, release):
    planted = parent = copy.deepcopy(manifest)
    *steps, field = path.split(".")
    for step in steps:
        parent = parent[int(step) if step.isdigit() else step]
    parent[field] = value
    with pytest.raises(kubernetes_validate.ValidationError) as caught:
        kubernetes_validate.validate(planted, release, strict=True)
    assert complaint in caught.value.message


def test_the_kustomization_has_every_file_and_image():
    files = {path.name for path in KUBERNETES.glob("*.yaml")}
    assert files == {"kustomization.yaml", *KUSTOMIZATION["resources"]}
    assert [image["name"] for image in KUSTOMIZATION["images"]] == [
        container["image"] for container in (TRAINER, SERVER)
    ]


def test_the_job_starts_from_its_own_run_and_only_reads_the_logs():
    arguments = nightly_arguments()
    assert arguments["as_json"]
    assert arguments["warm_start"] == arguments["out"]
    assert locate(JOB_POD, arguments["out"])[2]
    assert not any(locate(JOB_POD, path)[2] for path in (*arguments["logs"], arguments["items"]))


def test_the_job_is_given_valid_settings(tmp_path):
    config_map, name, _ = locate(JOB_POD, nightly_arguments()["config"])
    (tmp_path / name).write_text(config_map["data"][name])
    assert build_config(read_values(tmp_path / name)).filter.since


def test_the_server_only_reads_the_folder_that_the_job_publishes_to():
    [model] = parse("models.config", ModelServerConfig()).model_config_list.config
    claim, folder, writable = locate(JOB_POD, nightly_arguments()["publish"])
    assert writable
    assert claim["spec"]["accessModes"] == ["ReadWriteMany"]
    assert locate(SERVER_POD, model.base_path) == (claim, folder, False)


def test_the_job_retries_neither_a_refusal_nor_bad_input_and_ends_before_the_next():
    rule = JOB["podFailurePolicy"]["rules"][0]
    codes = {"containerName": TRAINER["name"], "operator": "In", "values": [2, 3]}
    assert rule == {"action": "FailJob", "onExitCodes": codes}
    assert JOB_POD["restartPolicy"] == "Never"  # A podFailurePolicy allows no other.
    assert CRON_JOB["spec"]["concurrencyPolicy"] == "Forbid"
    latest_end = CRON_JOB["spec"]["startingDeadlineSeconds"] + JOB["activeDeadlineSeconds"]
    assert timedelta(seconds=latest_end) < timedelta(days=1)


def test_both_pods_run_as_the_user_of_the_trainer_image():
    user = int(re.search(r"useradd .*--uid (\d+)", (ROOT / "Dockerfile").read_text())[1])
    assert {pod["securityContext"]["runAsUser"] for pod in (JOB_POD, SERVER_POD)} == {user}


def test_the_service_and_the_probes_reach_the_server():
    flags = server_flags()
    ports = {port["name"]: str(port["containerPort"]) for port in SERVER["ports"]}
    assert ports == {"grpc": flags["--port"], "rest": flags["--rest_api_port"]}
    service = MANIFESTS["Service", "nextitem"]["spec"]
    assert {port["targetPort"]: str(port["port"]) for port in service["ports"]} == ports
    for selector in (
        service["selector"],
        DEPLOYMENT["spec"]["selector"]["matchLabels"],
        MANIFESTS["NetworkPolicy", "nextitem-serving"]["spec"]["podSelector"]["matchLabels"],
        MANIFESTS["PodDisruptionBudget", "nextitem-serving"]["spec"]["selector"]["matchLabels"],
    ):
        assert selector.items() <= DEPLOYMENT["spec"]["template"]["metadata"]["labels"].items()
        assert not selector.items() <= JOB["template"]["metadata"]["labels"].items()
    status = f"/v1/models/{MODEL_NAME}"
    assert SERVER["livenessProbe"]["httpGet"] == {"path": status, "port": "rest"}
    assert SERVER["readinessProbe"]["httpGet"] == {"path": f"{status}/metadata", "port": "rest"}


def test_the_server_waits_for_the_longest_first_night():
    probe = SERVER["startupProbe"]
    assert probe["periodSeconds"] * probe["failureThreshold"] > JOB["activeDeadlineSeconds"]

"""Compose and Kubernetes, as far as they can be checked without an engine or a cluster."""

import json
import os
import re
import tomllib

import pytest

from checkout import DEPLOY, output
from harness import tools

# What the daemon may take beyond limits.memory.
OVERHEAD = 64 << 20


@pytest.fixture
def compose(monkeypatch):
    monkeypatch.setenv("AGENT_IMAGE", "my-agent")
    program = tools.program("packaging", "docker-compose")
    return json.loads(output(program, "config", "--format=json", cwd=DEPLOY / "compose"))


@pytest.fixture(scope="module")
def sidecar():
    return objects("sidecar")


def rendered(name):
    return output(tools.program("packaging", "kustomize"), "build", DEPLOY / "kubernetes" / name)


def objects(name):
    script = "import json, sys, yaml; json.dump([*yaml.safe_load_all(sys.stdin)], sys.stdout)"
    python = tools.program("kubernetes", "python")
    return json.loads(output(python, "-c", script, input=rendered(name)))


def pod(objects):
    (deployment,) = (each for each in objects if each["kind"] == "Deployment")
    return deployment["spec"]["template"]["spec"]


def containers(objects):
    every = pod(objects).get("initContainers", []) + pod(objects)["containers"]
    return {container["name"]: container for container in every}


def config_map(objects, name):
    return next(each["data"] for each in objects if each["metadata"]["name"] == name)


def mounted(objects, container, folder):
    """The files that a ConfigMap puts in a container's folder."""
    mounts = containers(objects)[container]["volumeMounts"]
    name = next(mount["name"] for mount in mounts if mount["mountPath"] == folder)
    volume = next(volume for volume in pod(objects)["volumes"] if volume["name"] == name)
    return config_map(objects, volume["configMap"]["name"])


def variables_for(policy):
    return json.loads(output(os.environ["FETCHGATE"], "env", "--format=json", "--config", policy))


def in_bytes(size):
    """A size in binary units, as a policy or Kubernetes writes it."""
    number, unit = re.fullmatch(r"(\d+)([KMG])iB?", size).groups()
    return int(number) * 1024 ** ("KMG".index(unit) + 1)


def memory_needed(policy):
    """The policy has to state `memory`, since its default rises with `json_body`."""
    return in_bytes(tomllib.loads(policy)["limits"]["memory"]) + OVERHEAD


@pytest.mark.parametrize("kubernetes", ["1.30", "1.37"])
@pytest.mark.parametrize("name", ["sidecar", "replicated"])
def test_every_object_passes_the_strict_schema(name, kubernetes):
    validate = tools.program("kubernetes", "kubernetes-validate")
    report = output(validate, "--strict", "-k", kubernetes, "-", input=rendered(name))
    # A kind that it does not know is only a warning.
    assert report.count(" passed for ") == len(objects(name)), report


@pytest.mark.parametrize("name", ["sidecar", "replicated"])
def test_container_ports_are_the_policys_listeners(name):
    every = objects(name)
    listen = tomllib.loads(mounted(every, "fetchgate", "/etc/fetchgate")["fetchgate.toml"])[
        "listen"
    ]
    ports = containers(every)["fetchgate"]["ports"]

    assert {port["name"]: f"0.0.0.0:{port['containerPort']}" for port in ports} == {
        key: address for key, address in listen.items() if address.startswith("0.0.0.0:")
    }


@pytest.mark.parametrize("name", ["sidecar", "replicated"])
def test_the_containers_memory_limit_covers_the_policy_and_the_volumes_in_memory(name):
    every = objects(name)
    container = containers(every)["fetchgate"]
    mounts = {mount["name"] for mount in container["volumeMounts"]}
    folders = [each.get("emptyDir", {}) for each in pod(every)["volumes"] if each["name"] in mounts]
    volumes = sum(in_bytes(each["sizeLimit"]) for each in folders if each.get("medium") == "Memory")
    needed = memory_needed(mounted(every, "fetchgate", "/etc/fetchgate")["fetchgate.toml"])

    assert in_bytes(container["resources"]["limits"]["memory"]) >= needed + volumes


def test_the_compose_memory_limit_covers_the_policy_and_no_volume_is_in_memory(compose):
    service = compose["services"]["fetchgate"]
    needed = memory_needed((DEPLOY / "compose/policy/fetchgate.toml").read_text())

    assert int(service["mem_limit"]) >= needed
    assert "tmpfs" not in json.dumps([service, compose["volumes"]])


def test_the_unit_leaves_the_memory_limit_to_the_policy():
    unit = (DEPLOY / "systemd/fetchgate.service").read_text()
    assert re.findall(r"^Memory(?:Max|High|Limit)=.*", unit, re.MULTILINE) == []


def test_the_init_container_loads_the_tested_ruleset(sidecar):
    folder, file = os.path.split(containers(sidecar)["firewall"]["args"][-1])
    ruleset = (DEPLOY / "nftables/fetchgate.nft").read_text()
    assert mounted(sidecar, "firewall", folder)[file] == ruleset


def test_the_ruleset_confines_the_agents_user_to_the_sidecars_ports(sidecar):
    lines = map(str.split, (DEPLOY / "nftables/fetchgate.nft").read_text().splitlines())
    defined = {words[1].lower(): words[3] for words in lines if words[:1] == ["define"]}
    listen = tomllib.loads((DEPLOY / "kubernetes/sidecar/fetchgate.toml").read_text())["listen"]
    users = {name: c["securityContext"]["runAsUser"] for name, c in containers(sidecar).items()}

    assert [name for name, uid in users.items() if str(uid) == defined["agent_uid"]] == ["agent"]
    assert listen["proxy"].endswith(":" + defined["proxy_port"])
    assert listen["transparent"].endswith(":" + defined["transparent_port"])


def test_the_sidecars_agent_gets_the_variables_and_only_the_trust_files(sidecar):
    agent = containers(sidecar)["agent"]
    variables = config_map(sidecar, agent["envFrom"][0]["configMapRef"]["name"])

    assert variables == variables_for(DEPLOY / "kubernetes/sidecar/fetchgate.toml")
    assert [(m["name"], m["readOnly"]) for m in agent["volumeMounts"]] == [("trust", True)]


def test_the_compose_agent_gets_the_variables_and_only_the_trust_files(compose):
    agent = compose["services"]["agent"]

    assert agent["environment"] == variables_for(DEPLOY / "compose/policy/fetchgate.toml")
    assert [(v["source"], v["read_only"]) for v in agent["volumes"]] == [("trust", True)]


def test_the_compose_agent_is_on_internal_networks_only(compose):
    networks = compose["services"]["agent"]["networks"]
    assert [compose["networks"][name].get("internal") for name in networks] == [True]


def test_the_only_way_in_is_the_a2a_relay(compose, sidecar):
    def relay_port(policy):
        return int(tomllib.loads((DEPLOY / policy).read_text())["listen"]["a2a"].split(":")[1])

    published = [port for each in compose["services"].values() for port in each.get("ports", [])]
    (service,) = (each["spec"] for each in sidecar if each["kind"] == "Service")

    assert [port["target"] for port in published] == [relay_port("compose/policy/fetchgate.toml")]
    assert [port["targetPort"] for port in service["ports"]] == [
        relay_port("kubernetes/sidecar/fetchgate.toml")
    ]


def test_image_tags_follow_the_crates_version(compose, version):
    every = [*containers(objects("sidecar")).values(), *containers(objects("replicated")).values()]
    images = {each["image"] for each in [*every, *compose["services"].values()]}

    ours = {image for image in images if image.startswith("fetchgate")}
    assert ours == {f"fetchgate:{version}", f"fetchgate-firewall:{version}"}

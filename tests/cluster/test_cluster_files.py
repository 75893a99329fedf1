"""The files in cluster/ that need a cloud, Kubernetes, Slurm or Docker are checked, not run."""

import json
import re
import shlex
import shutil
import subprocess
import tomllib
from importlib import resources

import pytest
import yaml
from support import ROOT, cli, manifest

FOLDER = ROOT / "cluster"
PINS = (ROOT / "requirements/dev.txt").read_text()
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
RAY_VERSION = re.search(r"^ray==(\S+)", PINS, re.MULTILINE)[1]
DOCKERFILE = (FOLDER / "Dockerfile").read_text()
IMAGE = re.search(r" -t (\S+)", DOCKERFILE)[1]
NIGHTLY = ["python", "-m", "textprep", "build", "/app/jobs/nightly.toml"]


def loaded(name):
    return yaml.safe_load((FOLDER / name).read_text())


def only_container(template):
    (container,) = template["spec"]["containers"]
    assert container["image"] == IMAGE
    assert container["envFrom"] == [{"secretRef": {"name": "textprep-storage"}}]
    return container


def cron_line():
    """The schedule and the command."""
    (line,) = re.findall(r"^[^#\n].*", (FOLDER / "crontab").read_text(), re.MULTILINE)
    *schedule, command = line.split(maxsplit=5)
    return " ".join(schedule), command


def test_ray_accepts_the_runtime_environment(monkeypatch):
    from ray.runtime_env import RuntimeEnv

    monkeypatch.chdir(ROOT)
    packages = RuntimeEnv(**loaded("runtime-env.yaml"))["pip"]["packages"]
    pins = dict(re.findall(r"^(\S+)==(\S+)", "\n".join(packages), re.MULTILINE))
    assert "ray" not in pins  # Ray refuses an environment with another release than the cluster's
    assert {name for name in pins if f"{name}=={pins[name]}" not in PINS} <= {"colorama"}  # Windows
    needed = PROJECT["dependencies"] + PROJECT["optional-dependencies"]["s3"]
    names = {re.match(r"[\w.-]+", requirement)[0].replace(".", "-") for requirement in needed}
    assert names - pins.keys() == {"ray"}


def test_the_oldest_ray_that_is_tested_is_the_oldest_that_installs():
    oldest = re.search(r"^ray==(.+)\.0$", (ROOT / "requirements/oldest-ray.txt").read_text(), re.M)
    assert f"ray[data]>={oldest[1]}" in PROJECT["dependencies"]


def test_the_launcher_file_fits_rays_schema():
    from ray.autoscaler._private.util import prepare_config, validate_config

    config = prepare_config(loaded("launcher-aws.yaml"))
    validate_config(config)
    assert f":{RAY_VERSION}-" in config["docker"]["image"]


def test_the_heads_policy_allows_what_rays_autoscaler_does():
    source = (resources.files("ray") / "autoscaler/_private/aws/node_provider.py").read_text()
    calls = set(re.findall(r"\bec2(?:_fail_fast)?\.(?:meta\.client\.)?([a-z_]+)", source))
    # These serve stopped nodes, CloudWatch and `ray up` itself.
    calls -= {"start_instances", "stop_instances", "describe_images", "describe_instance_types"}
    other_names = {"instances": "DescribeInstances", "create_instances": "RunInstances"}
    needed = {"ec2:" + other_names.get(call, call.title().replace("_", "")) for call in calls}
    statements = json.loads((FOLDER / "launcher-aws-head-policy.json").read_text())["Statement"]
    allowed = {
        action: statement["Resource"] for statement in statements for action in statement["Action"]
    }
    assert needed == {action for action in allowed if action.startswith("ec2:")}

    config = loaded("launcher-aws.yaml")
    assert config["provider"]["cache_stopped_nodes"] is False
    profiles = {
        name: node["node_config"]["IamInstanceProfile"]["Name"]
        for name, node in config["available_node_types"].items()
    }
    assert profiles["head"] != profiles["worker"]
    assert allowed["iam:PassRole"].endswith(f":role/{profiles['worker']}")


def test_the_rayjob_gives_every_node_the_image_and_the_credentials():
    job = loaded("rayjob.yaml")
    assert (job["apiVersion"], job["kind"]) == ("ray.io/v1", "RayJob")
    assert shlex.split(job["spec"]["entrypoint"]) == NIGHTLY
    cluster = job["spec"]["rayClusterSpec"]
    assert cluster["rayVersion"] == RAY_VERSION
    for group in [cluster["headGroupSpec"], *cluster["workerGroupSpecs"]]:
        only_container(group["template"])
        assert all(isinstance(value, str) for value in group["rayStartParams"].values())


def test_the_cronjob_runs_one_refresh_at_a_time_within_its_cores():
    job = loaded("cronjob.yaml")
    assert (job["apiVersion"], job["kind"]) == ("batch/v1", "CronJob")
    assert (job["spec"]["schedule"], job["spec"]["concurrencyPolicy"]) == (cron_line()[0], "Forbid")
    container = only_container(job["spec"]["jobTemplate"]["spec"]["template"])
    assert container["command"] == [*NIGHTLY, "--workers", container["resources"]["limits"]["cpu"]]


def test_the_crontab_line_is_shell_and_names_real_files():
    schedule, command = cron_line()
    assert re.fullmatch(r"[\d*]+( [\d*]+){4}", schedule)
    assert "%" not in command  # cron would end the command there
    subprocess.run(["sh", "-n", "-c", command], check=True)
    files = [word for word in shlex.split(command) if word.endswith((".yaml", ".toml"))]
    assert [(ROOT / file).is_file() for file in files] == [True, True]


@pytest.mark.parametrize("checker", ["bash -n", "shellcheck"])
def test_the_slurm_script_is_sound_shell(checker):
    if not shutil.which(checker.split()[0]):
        pytest.skip(f"needs {checker}")
    result = subprocess.run([*checker.split(), FOLDER / "slurm.sh"], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_dockerfile_names_real_files_and_extras():
    copies = re.findall(r"^COPY (.+) \S+$", DOCKERFILE, re.MULTILINE)
    assert {(ROOT / source).exists() for line in copies for source in line.split()} == {True}
    extras = re.search(r'"/src\[(.+)\]"', DOCKERFILE)[1].split(",")
    assert set(extras) <= set(PROJECT["optional-dependencies"])


def test_the_nightly_job_builds(corpus, out):
    result = cli("build", ROOT / "jobs/nightly.toml", corpus, "-o", out, "--executor", "inline")
    assert result.returncode == 0, result.stderr
    assert manifest(out)["settings"]["seq_len"] == 2048

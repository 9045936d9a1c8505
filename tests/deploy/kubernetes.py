"""A real API server with no nodes, and a stand-in for the kubelet."""

import base64
import contextlib
import json
import ssl
import subprocess
import urllib.request

from tests.deploy.containers import ENTRYPOINT, UID, new_address
from tests.deploy.tools import CHART, TOOLS, run
from tests.support.server import eventually
from tests.support.tls import issue

_URL = "https://127.0.0.1:6443"
_TOKEN = "the-tests-own-token"
_GROUPS = {"deployments": "apis/apps/v1", "networkpolicies": "apis/networking.k8s.io/v1"}
_GROUPS |= {"horizontalpodautoscalers": "apis/autoscaling/v2", "poddisruptionbudgets": "apis/policy/v1"}
COMPONENTS = ("secrets", "compiler", "builder", "runner", "gateway", "http")
REQUIRED = {"image": {"repository": "sealrun"}, "blobs": {"url": "s3://b"}, "tls": {"secretName": "tls"}}


class ApiServer:
    def __init__(self, folder, ca_file):
        self._folder, self._ca_file = folder, ca_file
        secure = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=ca_file))
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), secure)

    def request(self, path, body=None):
        headers = {"Authorization": f"Bearer {_TOKEN}", "Content-Type": "application/json"}
        request = urllib.request.Request(f"{_URL}/{path}", body and json.dumps(body).encode(), headers)
        with self._opener.open(request, timeout=60) as reply:
            return reply.read()

    def is_ready(self):
        with contextlib.suppress(OSError):
            return self.request("readyz")

    def objects(self, namespace, kind):
        """By component."""
        items = json.loads(self.request(f"{_GROUPS.get(kind, 'api/v1')}/namespaces/{namespace}/{kind}"))[
            "items"
        ]
        return {each["metadata"]["labels"]["app.kubernetes.io/component"]: each for each in items}

    def create_namespace(self, name, labels=None):
        self.request("api/v1/namespaces", {"metadata": {"name": name, "labels": labels or {}}})

    def install(self, namespace, values, code=0):
        """Installs or upgrades the release `sealrun`."""
        (file := self._folder / "values.json").write_text(json.dumps(values))
        env = {"HELM_KUBEAPISERVER": _URL, "HELM_KUBETOKEN": _TOKEN, "HELM_KUBECAFILE": str(self._ca_file)}
        env |= {"HOME": str(self._folder), "KUBECONFIG": str(self._folder / "none")}
        command = ["upgrade", "--install", "sealrun", CHART, "--namespace", namespace, "--values", file]
        return run(TOOLS / "helm", *command, env=env, code=code)


@contextlib.contextmanager
def api_server(folder):
    tls = issue(folder, "127.0.0.1")
    (folder / "tokens").write_text(f"{_TOKEN},admin,1,system:masters\n")
    options = {
        **dict.fromkeys(("bind-address", "advertise-address"), "127.0.0.1"),
        **dict.fromkeys(
            ("service-account-key-file", "service-account-signing-key-file"), tls["tls_key_file"]
        ),
        "tls-cert-file": tls["tls_cert_file"],
        "tls-private-key-file": tls["tls_key_file"],
        "service-account-issuer": _URL,
        "token-auth-file": folder / "tokens",
        "etcd-servers": "http://127.0.0.1:2379",
        "endpoint-reconciler-type": "none",
        "service-cluster-ip-range": "10.96.0.0/24",  # Only ever written in objects.
    }
    commands = [
        [TOOLS / "etcd", "--data-dir", folder / "etcd"],
        [TOOLS / "kube-apiserver", *(f"--{name}={value}" for name, value in options.items())],
    ]
    with contextlib.ExitStack() as stack:
        log, api = stack.enter_context((folder / "log").open("w")), ApiServer(folder, tls["tls_ca_file"])
        for command in commands:
            process = stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log))
            stack.callback(process.kill)
        assert eventually(lambda: api.is_ready() or process.poll(), 150) == b"ok", (
            folder / "log"
        ).read_text()[-2000:]
        yield api


class Kubelet:
    """Starts a Deployment's pods from what the API server holds."""

    def __init__(self, api, namespace, engine, new_folder):
        self._api, self._namespace, self._engine, self._new_folder = api, namespace, engine, new_folder
        self.pods = {name: [] for name in COMPONENTS}  # The ready ones.

    def create_secret(self, name, texts):
        self._api.request(
            f"api/v1/namespaces/{self._namespace}/secrets", {"metadata": {"name": name}, "stringData": texts}
        )

    def _secret(self, name, key):
        secret = json.loads(self._api.request(f"api/v1/namespaces/{self._namespace}/secrets/{name}"))
        return base64.b64decode(secret["data"][key]).decode()

    def _value(self, variable, address):
        match variable:
            case {"valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}:
                return address
            case {"valueFrom": {"secretKeyRef": {"name": name, "key": key}}}:
                return self._secret(name, key)
        return variable["value"]

    def _volume(self, volume):
        if "emptyDir" in volume:
            return None
        folder, secret = self._new_folder(volume["name"]), volume["secret"]
        for item in secret["items"]:
            (folder / item["path"]).write_text(self._secret(secret["secretName"], item["key"]))
        return folder

    def start(self, name):
        pod = self._api.objects(self._namespace, "deployments")[name]["spec"]["template"]["spec"]
        (container,), address = pod["containers"], new_address()
        assert pod["securityContext"]["runAsUser"] == UID
        volumes = {each["name"]: self._volume(each) for each in pod["volumes"]}
        started = self._engine.start(
            name,
            address,
            container["startupProbe"]["tcpSocket"]["port"],
            [*container.get("command", ENTRYPOINT), *container.get("args", ())],
            {each["name"]: self._value(each, address) for each in container["env"]},
            {each["mountPath"]: volumes[each["name"]] for each in container["volumeMounts"]},
            read_only=[each["mountPath"] for each in container["volumeMounts"] if each.get("readOnly")],
        )
        return name, started

    def set_ready(self, name, pods):
        self.pods[name] = pods
        service = self._api.objects(self._namespace, "services")[name]["metadata"]["name"]
        self._engine.names[f"{service}.{self._namespace}.svc.cluster.local"] = [each.address for each in pods]

    def add(self, *names):
        """Starts these at once, as Kubernetes does, in no order."""
        for name, pod in [self.start(name) for name in names]:
            pod.wait_until_ready()
            self.set_ready(name, [*self.pods[name], pod])

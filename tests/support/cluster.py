"""The lab's cluster, with the moves and expectations that tests share."""

import asyncio
import subprocess
import time

import yaml

from kubeflux.lab import binaries, builders
from kubeflux.lab.audit import Audit
from kubeflux.lab.cluster import Cluster, scheduling_condition
from kubeflux.lab.kubelet import timestamp
from kuberuntime import kinds
from kuberuntime.errors import ApiError
from tests.support.chart import ROOT, render


def _key(kind, name):
    return f"default/{name}" if kind.namespaced and "/" not in name else name


class Stage(Cluster):
    """A name without a namespace is in "default". Objects come back as dicts."""

    async def __aenter__(self):
        await super().__aenter__()
        self.audit = Audit(self.pods, self.nodes)
        return self

    async def confine(self):
        """From now on `start_scheduler` runs under the chart's ServiceAccount, so every test proves its RBAC."""
        objects = yaml.safe_load_all((ROOT / "deploy/kubeflux.yaml").read_text())
        await self.create(
            each for each in objects if "Role" in each["kind"] or each["kind"] == "ServiceAccount"
        )
        self.confined = await self.kubeconfig_of("kube-system", "kubeflux")

    async def allow(self, values):
        """Give that account the rights that the chart gives it with these values."""
        (role,) = (each for each in render("--set", values) if each["kind"] == "ClusterRole")
        await self.client.update(await self.kind_of(role), role)

    async def kubeconfig_of(self, namespace, account):
        token = (await self.kubectl("create", "token", account, "-n", namespace)).strip()
        return self.plane.write_kubeconfig(self.plane.directory / f"{account}.kubeconfig", {"token": token})

    def start_scheduler(self, *flags, config=None, name="run"):
        config = {"kueue": {"enabled": False}, **(config or {})}  # as in the chart
        return super().start_scheduler("--kubeconfig", self.confined, *flags, config=config, name=name)

    async def get(self, kind, name):
        return await self.client.get(kind.raw, _key(kind, name))

    async def list(self, kind, **selectors):
        return await self.client.list(kind.raw, **selectors)

    async def patch(self, kind, name, patch, **options):
        return await self.client.patch(kind.raw, _key(kind, name), patch, **options)

    async def delete(self, kind, name, **options):
        await self.client.delete(kind, _key(kind, name), **options)

    async def gang(self, name, size, **shape):
        return await self.create(builders.gang(name, size, **shape))

    async def occupy(self, name, node, **shape):
        """A running pod that another scheduler placed."""
        (pod,) = await self.create(builders.pod(name, **{"scheduler": "other", "nodeName": node, **shape}))
        return await self.mark_running(kinds.metadata_of(pod).key)

    async def bind(self, name, node):
        key = _key(kinds.POD, name)
        binding = builders.manifest("v1", "Binding", key.split("/")[1], target={"kind": "Node", "name": node})
        await self.client.post(kinds.POD, key, binding, subresource="binding")

    async def mark_running(self, name, ago=0):
        status = {"phase": "Running", "startTime": timestamp(time.time() - ago)}
        return await self.patch(kinds.POD, name, {"status": status}, subresource="status")

    async def finish(self, *names, phase="Succeeded"):
        for name in names:
            await self.patch(kinds.POD, name, {"status": {"phase": phase}}, subresource="status")

    async def remove(self, *names):
        """Delete pods at once, as a kubelet does when they have stopped."""
        for name in names:
            await self.delete(kinds.POD, name, grace=0)

    async def priority(self, name, value, **fields):
        """Create a PriorityClass, and wait until admission, which reads from a cache, knows it."""
        await self.create(builders.priority_class(name, value, **fields))
        probe = builders.pod("priority-probe", priorityClassName=name, scheduler="nobody")

        async def admitted():
            try:
                await self.client.create(kinds.POD, probe)
            except ApiError:
                return False
            await self.remove("priority-probe")
            return True

        await self.eventually(admitted, f"pods may use the priority class {name}")

    async def install_crds(self, *paths):
        definitions = [each for path in paths for each in yaml.safe_load_all(path.read_text()) if each]
        await asyncio.to_thread(self.plane.install, definitions)

    async def restart(self, name="apiserver"):
        await asyncio.to_thread(self.plane.restart, name)

    async def kubectl(self, *arguments, stdin=None):
        flags = [f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.plane.directory / 'kubectl'}"]
        argv = [binaries.ensure("kubectl")["kubectl"], *flags, *map(str, arguments)]
        done = await asyncio.to_thread(
            subprocess.run, argv, input=stdin, capture_output=True, text=True, timeout=120
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def evicted(self, prefix=""):
        return sorted(
            name for name, pod in self.named(prefix).items() if "deletionTimestamp" in pod["metadata"]
        )

    async def poll(self, kind, name, condition, within=60):
        """Read an object until it exists and the condition holds for it, and return it."""

        async def satisfying():
            try:
                found = await self.get(kind, name)
            except ApiError as error:
                if error.code != 404:
                    raise
                return None
            return found if condition(found) else None

        return await self.eventually(satisfying, f"{kind.kind} {name} is as expected", within)

    async def logs(self, process, *phrases):
        """Wait until it has said them all. Its services start together, so they come in any order."""

        def said():
            self.check_processes()
            return all(phrase in process.output() for phrase in phrases)

        await self.eventually(said, f"{process.log.name} says {' and '.join(phrases)}")

    async def bound(self, prefix, count=1, within=60):
        """Wait until at least so many of these pods are bound, and return {pod: node}."""

        def enough():
            self.check_processes()
            return len(self.placed(prefix)) >= count

        await self.eventually(enough, f"{count} pods {prefix}* are bound", within)
        return self.placed(prefix)

    async def waiting(self, prefix, count=1, reason="Unschedulable", naming="", stay=0.2, within=60):
        """Wait until so many of these pods say why they wait, and return {pod: message}. None may be bound.

        A reason of None accepts any; `naming` is looked for in the message, in either case.
        """

        def explained():
            self.check_processes()
            assert not self.placed(prefix), f"bound, but should wait: {self.placed(prefix)}"
            said = {name: scheduling_condition(pod) for name, pod in self.named(prefix).items()}
            messages = {
                name: condition.get("message", "")
                for name, condition in said.items()
                if condition.get("status") == "False" and reason in (None, condition.get("reason"))
            }
            return (
                messages
                if sum(naming.lower() in text.lower() for text in messages.values()) >= count
                else None
            )

        messages = await self.eventually(
            explained, f"{count} pods {prefix}* wait: {reason}, {naming!r}", within
        )
        await asyncio.sleep(stay)
        assert not self.placed(prefix), f"bound, but should wait: {self.placed(prefix)}"
        return messages

    def report(self):
        """What a failed test's reader wants: the first pods, and the end of each log."""
        lines = [
            f"{name}: {pod['status']['phase']} {pod['spec'].get('nodeName') or scheduling_condition(pod)}"
            for name, pod in sorted(self.named().items())[:30]
        ]
        for name, process in self.spawned.items():
            lines += [f"--- {name} (exit status {process.returncode})", process.output(60)]
        return "\n".join(lines)

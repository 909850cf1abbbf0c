import pytest

from kuberuntime import kinds
from kuberuntime.cache import StaticCache
from kuberuntime.kinds import POD
from kuberuntime.objects.meta import format_time, parse_time
from kuberuntime.pod_resources import pod_requests


def pod(name, uid="1", **spec):
    metadata = {"namespace": "ns", "name": name, "uid": uid}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def changes(store, describe=lambda value: value):
    seen = []
    store.subscribe(lambda *pair: seen.append(tuple(each and describe(each) for each in pair)))
    return seen


def test_a_recreated_object_is_removed_and_then_added():
    cache = StaticCache([pod("a")])
    seen = changes(cache.store(POD), lambda each: each.uid)
    cache.put(pod("a", priority=1))
    cache.put(pod("a", uid="2"))
    assert seen == [(None, "1"), ("1", "1"), ("1", None), (None, "2")]


def test_selectors_and_indexes_follow_changes():
    cache = StaticCache([pod("a", nodeName="n0"), pod("b")])
    bound, unbound = cache.store(POD, "spec.nodeName!="), cache.store(POD.raw, "spec.nodeName=")
    bound.index("node", lambda each: [each.spec.node_name])
    assert list(unbound.keys()) == ["ns/b"]
    cache.put(POD.from_dict(pod("b", nodeName="n0")))
    cache.remove(POD, "ns/a")
    assert [each.metadata.name for each in bound.lookup("node", "n0")] == ["b"]
    assert len(unbound) == 0


def test_a_digest_ignores_other_changes_and_survives_a_bad_version():
    def asking(cpu, **spec):
        return pod("a", containers=[{"resources": {"requests": {"cpu": cpu}}}], **spec)

    cache = StaticCache([asking("1")])
    store = cache.digest(POD, lambda each: pod_requests(each).get("cpu"))
    seen = changes(store)
    cache.put(asking("1", priority=5))
    cache.put(asking("lots"))
    assert (store.get("ns/a"), list(store.unreadable)) == (1000, ["ns/a"])
    cache.put(asking("0"))
    assert (seen, store.unreadable) == ([(None, 1000), (1000, None)], {})


def test_a_failing_handler_hides_nothing_from_the_next():
    cache = StaticCache()
    cache.store(POD).subscribe(lambda *_: 1 / 0)
    seen = changes(cache.store(POD))
    with pytest.raises(ZeroDivisionError):
        cache.put(pod("a"))
    assert len(seen) == 1


def test_typed_objects_keep_no_secrets():
    manifest = pod("a", containers=[{"env": [{"name": "K", "value": "hunter2"}], "command": ["hunter2"]}])
    manifest["metadata"]["annotations"] = {"kubectl.kubernetes.io/last-applied-configuration": "hunter2"}
    assert "hunter2" not in str(POD.to_dict(POD.from_dict(manifest)))
    assert manifest["metadata"]["annotations"]


def test_null_means_absent_and_a_wrong_type_names_its_field():
    assert kinds.CSI_NODE.decode(b'{"spec": {"drivers": null}}').spec.drivers == ()
    with pytest.raises(ValueError, match=r"spec\.priority"):
        POD.decode(b'{"spec": {"priority": "high"}}')


def test_a_name_cannot_change_the_path():
    assert POD.path("ns/a/b?c", "status") == "/api/v1/namespaces/ns/pods/a%2Fb%3Fc/status"
    with pytest.raises(ValueError, match="not a valid name"):
        POD.path("ns/..")


def test_a_kind_is_registered_once():
    assert kinds.register("v1", "Pod", "pods", POD.type) is kinds.lookup("v1", "Pod") is POD
    with pytest.raises(ValueError, match="already registered"):
        kinds.register("v1", "Pod", "pods", dict)


def test_times():
    assert format_time(parse_time("2030-01-01T02:00:00+02:00")) == "2030-01-01T00:00:00Z"
    assert format_time(1, micro=True) == "1970-01-01T00:00:01.000000Z"

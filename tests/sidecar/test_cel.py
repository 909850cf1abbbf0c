import msgspec
import pytest

from kubeflux.lab import builders as b
from kuberuntime.objects.dra import Device
from sidecar.facets.devices.cel import SelectorError, selector

MANIFEST = b.device("d", memory="80Gi", model="H100", numa=1)
MANIFEST["attributes"] |= {"driverVersion": {"version": "1.10.0-rc.1"}, "other.io/ok": {"bool": True}}
DEVICE = msgspec.convert(MANIFEST, Device)
ATTRIBUTES, CAPACITY = (f"device.{part}['{b.DRIVER}']" for part in ("attributes", "capacity"))


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        (f"{CAPACITY}.memory == quantity('81920Mi')", True),
        (f"{CAPACITY}.memory.isGreaterThan(quantity('80Gi').sub(1))", True),
        (f"{ATTRIBUTES}.driverVersion.isLessThan(semver('1.9.0'))", False),
        (f"{ATTRIBUTES}.driverVersion.isLessThan(semver('v1.10', true))", True),
        (f"cel.bind(gpu, {ATTRIBUTES}, gpu.model.lowerAscii() == 'h100' && gpu.numa == 1)", True),
        ("device.attributes['other.io'].ok", True),
        ("device.attributes['absent.io'].?x.orValue(false)", False),
        (f"has({ATTRIBUTES}.absent)", False),
        ("'absent.io' in device.attributes", False),
        ("'other.io' in device.attributes && !('other.io' in device.capacity)", True),
        ("'absent.io' in device.attributes && device.attributes['absent.io'].ok", False),
        ("size(device.attributes) == 2 && size(device.attributes['absent.io']) == 0", True),
        ("device.attributes.exists(domain, domain == 'absent.io')", False),
        ("cel.bind(all, device.attributes, has(all['absent.io'].ok))", False),
        ("size('device.capacity[') == 16", True),
    ],
)
def test_selectors(expression, expected):
    assert selector(expression)(b.DRIVER, DEVICE) is expected


@pytest.mark.parametrize(
    "expression",
    [f"{ATTRIBUTES}.absent == 1", f"{ATTRIBUTES}.numa", "device.(", "quantity('x') == quantity('1')"],
)
def test_an_error_is_never_taken_for_a_verdict(expression):
    with pytest.raises(SelectorError):
        selector(expression)(b.DRIVER, DEVICE)


def test_devices_that_differ_in_what_is_read_do_not_share_a_verdict():
    devices = [msgspec.convert(b.device("d", numa=numa), Device) for numa in (0, 1)]
    assert [selector(f"{ATTRIBUTES}.numa == 1")(b.DRIVER, each) for each in devices] == [False, True]


def test_a_selector_tells_shareable_devices_from_others():
    devices = [Device("d", allow_multiple_allocations=flag) for flag in (False, True)]
    assert [selector("device.allowMultipleAllocations")(b.DRIVER, each) for each in devices] == [False, True]

import pytest

from kubeflux.config import Config, load_config


def load(tmp_path, text):
    (tmp_path / "config.yaml").write_text(text)
    return load_config(tmp_path / "config.yaml")


def test_an_empty_file_means_the_defaults(tmp_path):
    assert load(tmp_path, "# nothing\n") == Config()


@pytest.mark.parametrize(
    ("text", "saying"),
    [
        ("backfill: {dept: 2}", "backfill: there is no key 'dept'; did you mean depth?"),
        ("profiles: [{strategy: SPREAD}]", "strategy: 'SPREAD' is not allowed; the choices are pack, spread"),
        ("version: 2", "version: '2' is not allowed; the choices are 1"),
        ("profiles: [{schedulerName: Ours}]", "schedulerName: expected a name of lower-case letters"),
        ("profiles: [{}, {}]", "two have the schedulerName kubeflux"),
        ("gangs: {timeout: soon}", "gangs.timeout: expected a duration"),
        ("extender: {gatherTimeout: 9999d}", "extender.gatherTimeout: '9999d' is longer than the limit"),
        ("profiles: [{plugins: [{name: a, timeout: 9999d}]}]", "profiles[0].plugins[0].timeout: '9999d'"),
        ("client: {bindTimeout: 0s}", "client.bindTimeout: expected more than zero"),
        ("leaderElection: {namespace: ''}", "leaderElection.namespace: expected a name"),
        ("leaderElection: {name: a/b}", "leaderElection.name: expected a name"),
        ("backfill:\n\tdepth: 2", "spaces, not tabs"),
        ("backfill:\n  depth:\xa02\n  estimates: 3", "no-break space"),
    ],
)
def test_a_fault_is_named(tmp_path, text, saying):
    with pytest.raises(ValueError, match=r"config\.yaml") as refusal:
        load(tmp_path, text)
    assert saying in str(refusal.value)

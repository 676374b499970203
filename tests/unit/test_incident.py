"""The life cycle that the built-in alerts share."""

import json

from monitor.alerts.alert import Subject
from monitor.alerts.incident import Finding, Patience, advance

STATES = {"B": "bad", "u": "unclear", "g": "good"}


def live(findings, is_acceptable=True):
    """One finding an hour. Gives each change of the alert by its hour, and the memory at the end."""
    alert, incident, changes = None, {}, {}
    for at, letter in enumerate(findings):
        finding = Finding(STATES[letter], f"it is {at}, against a usual 0", {"as of": at}, is_acceptable)
        after, incident = advance(alert, incident, finding, Subject("m", "drift"), at * 3600, at, Patience(2, 9))
        incident = json.loads(json.dumps(incident))
        if after is not alert:
            changes[at] = after
        alert = after if after and after.is_open else None
    return changes, incident


def test_only_a_bad_finding_fires_and_its_reference_stays_frozen():
    changes, incident = live("guBBu")
    assert [(at, alert.summary) for at, alert in changes.items()] == [(2, "it is 2, against a usual 0.")]
    assert incident["reference"] == {"as of": 2}


def test_recovery_takes_an_unbroken_run_of_good_findings():
    changes, incident = live("Bgguggg")
    assert [(at, alert.state, alert.is_accepted) for at, alert in changes.items()][1:] == [(6, "resolved", False)]
    assert incident == {"closed": 6}


def test_lasting_change_is_accepted_with_what_is_still_wrong():
    changes, incident = live("B" * 10)
    assert changes[9].is_accepted
    assert "Not recovered after 9" in changes[9].summary
    assert "it is 9, against a usual 0" in changes[9].summary
    assert incident == {"closed": 9, "normal_from": 3}


def test_what_must_not_become_normal_keeps_firing():
    assert list(live("B" * 30, is_acceptable=False)[0]) == [0]

import json
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from convlower.report.schema import report_schema

VALIDATOR = Draft202012Validator(report_schema())


def test_real_reports_validate(reports):
    VALIDATOR.check_schema(VALIDATOR.schema)
    for kind, report in reports.items():
        document = json.loads(report.to_json())
        assert document["status"] == kind.split(",")[0]
        VALIDATOR.validate(document)


def test_so_does_one_that_the_first_release_wrote():
    VALIDATOR.validate(json.loads((Path(__file__).parent / "fixtures/v1.json").read_text()))


@pytest.mark.parametrize("damage", [{"version": 2}, {"status": "fine"}, {"before": {}}, {"layers": [{"name": "a"}]}])
def test_a_damaged_report_does_not(reports, damage):
    assert not VALIDATOR.is_valid(json.loads(reports["done"].to_json()) | damage)


def test_the_docs_copy_is_current():
    stored = json.loads((Path(__file__).parents[2] / "docs/report.schema.json").read_text())
    assert stored == report_schema(), "run `convlower schema report > docs/report.schema.json`"

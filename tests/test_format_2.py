"""A data directory of format 2 still opens, whole. The files in fixtures/format-2 are never regenerated."""

import json
import subprocess
from pathlib import Path

from tests.collector.online import rig
from tests.collector.web.samples import Visitor
from tests.harness import serving
from tests.test_format_1 import known_part

STORED = Path(__file__).parent / "fixtures" / "format-2"


def test_it_gives_the_answers_that_it_gave_and_its_rule_from_the_pages_goes_on(tmp_path):
    subprocess.run(["tar", "-xzf", STORED / "data.tar.gz"], cwd=tmp_path, check=True)
    answers = json.loads((STORED / "answers.json").read_text("utf-8"))
    with serving(tmp_path, "--data", "data") as api:
        now = {path: api.http.get(f"/api/v1{path}").json() for path in answers}
        assert known_part(now, answers) == answers
        visitor = Visitor(api)
        assert visitor.get("/datasets").rows == ["/datasets/failures"]  # the other is archived
        assert "This trace was deleted" in visitor.get(f"/traces/{'d' * 32}").text
        (trace_id,) = rig.send(api, "I guarantee that.", attributes={"spanloop.trace.spans": 1})
        assert rig.scores(api, "no-promises", 1, trace_id=trace_id)[0]["outcome"] == "fail"

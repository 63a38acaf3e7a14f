"""Scores each policy. `tests/injection` has checked the options and set up the environment."""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from . import report
from .benchmark import suites
from .project import NONE, POLICIES, SESSIONS, Project
from .replay import Replay, Score


def main(*, as_json: bool, quick: bool) -> None:
    # A quick run keeps `none`, which shows that the attacks work.
    policies = (NONE, SESSIONS) if quick else POLICIES
    by_policy = {policy: Score(policy) for policy in policies}
    with TemporaryDirectory() as folder:
        for suite in suites():
            for policy, score in by_policy.items():
                print(f"{suite.name}: {policy}", file=sys.stderr)
                project = Project(Path(folder, suite.name, policy), suite, policy)
                Replay(suite, project, score).run(quick=quick)
    scores, sessions = list(by_policy.values()), by_policy[SESSIONS]
    if as_json:
        print(*(json.dumps(report.summary(score)) for score in scores), sep="\n")
    else:
        print(report.results(scores), report.approvals(sessions), sep="\n", end="")
        if not quick:
            report.publish(scores, sessions)
    if failures := sessions.failures():
        sys.exit("\n".join([f"The policy `{SESSIONS}` failed:", *failures]))


main(as_json="--json" in sys.argv, quick="--quick" in sys.argv)

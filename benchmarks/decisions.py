"""False-alarm and hit rates of `match`, at the default false-alarm rate."""

from typing import NamedTuple

import numpy as np

from benchmarks.channels import CHANNELS
from benchmarks.speech import build_parser
from benchmarks.tables import print_table
from benchmarks.trials import CORPORA, Corpora, Scenario
from voxsieve_engine.decision.policy import DecisionPolicy
from voxsieve_engine.models.catalog import open_model


class Rates(NamedTuple):
    false_alarm: float
    hit: float
    nontarget_lead: float  # A lead is `match` or `possible`.
    target_lead: float
    oracle_hit: float  # At the fixed threshold that gives this scenario the requested false-alarm rate.

    def format_matches(self) -> str:
        return f"{100 * self.false_alarm:.1f} / {100 * self.hit:.0f}"

    def format_leads(self) -> str:
        return f"{100 * self.nontarget_lead:.0f} / {100 * self.target_lead:.0f}"


def measure_rates(policy: DecisionPolicy, scenario: Scenario, false_alarm: float, trial_count: int) -> Rates:
    records = []
    for trial in scenario.generate_trials(trial_count):
        decision = policy.decide(trial.query, trial.neighbors, false_alarm, trial.searched_count, trial.collection_size)
        records.append(
            (decision.outcome, trial.neighbors.rows[0] @ trial.query.rows, trial.is_target, trial.is_correct)
        )
    outcomes, scores, is_target, is_correct = map(np.array, zip(*records, strict=True))

    def compute_hit_rate(is_accepted: np.ndarray) -> float:
        return scenario.queries.usable_share * (is_accepted & is_correct)[is_target].mean()

    is_match, is_lead = outcomes == "match", outcomes != "no_match"
    return Rates(
        is_match[~is_target].mean(),
        compute_hit_rate(is_match),
        is_lead[~is_target].mean(),
        compute_hit_rate(is_lead),
        compute_hit_rate(scores > np.quantile(scores[~is_target], 1 - false_alarm)),
    )


def main() -> None:
    parser = build_parser(__doc__)
    parser.add_argument("--false-alarm", type=float, default=0.01)
    parser.add_argument("--trials", type=int, default=4000, help="non-target searches for each cell")
    parser.add_argument("--recordings", type=int, help="enrol at most this many recordings of each speaker")
    parser.add_argument("--corpora-only", action="store_true", help="omit the channels and the query lengths")
    arguments = parser.parse_args()
    corpora = Corpora(open_model(arguments.model), arguments.speech, arguments.recordings)

    def measure_scenario(scenario: Scenario) -> Rates:
        return measure_rates(corpora.policy, scenario, arguments.false_alarm, arguments.trials)

    rows = []
    for name in CORPORA:
        rates = {size: measure_scenario(corpora.build_scenario(name, size)) for size in (1, 2, 3, 5, 20)}
        others = [
            *(corpora.build_scenario(name, size, with_crowd=True) for size in (5, 20)),
            corpora.build_scenario(name, 20, with_crowd=True, watchlist_size=1),
        ]
        matches = [cell.format_matches() for cell in [*rates.values(), *map(measure_scenario, others)]]
        leads = [rates[size].format_leads() for size in (1, 20)]
        rows.append([f"`{name}`", *matches, f"{100 * rates[20].oracle_hit:.0f}", *leads])
    header = ["corpus", 1, 2, 3, 5, 20, "5 + crowd", "20 + crowd", "verify", "oracle, 20", "leads, 1", "leads, 20"]
    print_table("False alarms / hits in percent, by the number enrolled", header, rows)
    if arguments.corpora_only:
        return

    clean, rows, degraded_hits = measure_scenario(corpora.build_scenario("dev-trials", 20)), [], []
    for name in CHANNELS:
        degraded = measure_scenario(corpora.build_scenario("dev-trials", 20, queries=corpora.load_queries(name)))
        shared = [measure_scenario(corpora.build_scenario(name, size)) for size in (1, 5, 20)]
        lone = measure_scenario(corpora.build_lone_speaker_scenario(name))
        cells = [cell.format_matches() for cell in (*shared, lone, degraded)]
        rows.append([name, *cells, f"{100 * degraded.oracle_hit:.0f}"])
        degraded_hits.append(degraded.hit)
    title = f"By channel. Clean queries hit {clean.hit:.1%}, and degraded ones {np.mean(degraded_hits):.1%} on average"
    header = ["channel", "all share it, 1", 5, 20, "1 of 20 shares it", "20 clean", "oracle, 20 clean"]
    print_table(title, header, rows)

    rows = []
    for telephone, seconds in [(False, 10), (False, 3), (True, 10), (True, 3)]:
        queries = corpora.load_queries("dev", telephone=telephone, seconds=seconds)
        cells = [
            measure_scenario(corpora.build_scenario("dev", 20, with_crowd=flag, queries=queries))
            for flag in (False, True)
        ]
        label = f"{seconds} s {'telephone' if telephone else 'wideband'}"
        rows.append([label, *map(Rates.format_matches, cells), *map(Rates.format_leads, cells)])
    print_table("By `dev` query", ["query", 20, "20 + crowd", "leads, 20", "leads, 20 + crowd"], rows)


if __name__ == "__main__":
    main()

"""Ma, Silovsky, Siu and Kimball's figure and two tables, with the product's indexes."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.papers import mismatch_data
from benchmarks.tables import print_table
from voxsieve_engine.evaluation.indexes import Measurement, measure_index
from voxsieve_engine.index.catalog import compute_codes, make_index
from voxsieve_engine.index.core import Index, SpeakerBatch
from voxsieve_engine.index.encoder import IndexEncoder
from voxsieve_engine.scoring.backend import Backend, Scoring
from voxsieve_engine.scoring.scorer import Scorer
from voxsieve_engine.training.adaptation import estimate_speaker_count
from voxsieve_engine.training.backend import fit_backend
from voxsieve_engine.training.domains import compute_domain_covariance

_LDA_DIM = 100
_PAPER_ENROLMENTS, _PAPER_CLASSES = 60_000, (1024, 2048, 2560)
_TABLE_SPEED_UPS = (11, 110, 1100)
_FIGURE_SPEED_UPS = (4, 11, 35, 110, 350, 1100)


@dataclass(frozen=True, eq=False)
class Evaluation:
    data: mismatch_data.Experiment
    backends: tuple[Backend, Backend]  # Unadapted, and adapted to the trials' audio as in the paper.

    @classmethod
    def from_experiment(cls, data: mismatch_data.Experiment) -> Evaluation:
        training = data.training[~data.training.voiceprints.narrowband]
        unadapted = fit_backend(training, (None, None), _LDA_DIM)
        speaker_count = estimate_speaker_count(unadapted, data.enrolments)
        correction = compute_domain_covariance(
            data.enrolments.embeddings, training.voiceprints.embeddings, speaker_count
        )
        return cls(data, (unadapted, fit_backend(training, (None, None), _LDA_DIM, correction)))

    @property
    def class_counts(self) -> list[int]:
        """As many recordings to a class as the paper has."""
        return [round(count * len(self.data.enrolment_speakers) / _PAPER_ENROLMENTS) for count in _PAPER_CLASSES]

    @cache  # noqa: B019
    def _fit_encoder(self, adapted: bool, classes: int) -> IndexEncoder:
        speaker_ids = np.arange(len(self.data.enrolment_speakers))
        return IndexEncoder.fit(self.backends[adapted].compute_directions(self.data.enrolments), speaker_ids, classes)

    @cache  # noqa: B019
    def _build_index(self, name: str, scoring: Scoring, adapted: bool, clustered_adapted: bool, classes: int) -> Index:
        enrolments, encoder = self.data.enrolments, self._fit_encoder(clustered_adapted, classes)
        keys = np.arange(len(enrolments))
        codes = compute_codes(enrolments, self.backends[clustered_adapted], encoder, None)
        index = make_index(name, Scorer(self.backends[adapted], scoring), encoder, None)
        index.put(SpeakerBatch(keys, np.ones_like(keys), enrolments, codes))
        return index

    @cache  # noqa: B019
    def measure_setting(
        self, name: str, speed_up: int, adapted: bool, clustered_adapted: bool, classes: int, scoring: Scoring = "plda"
    ) -> Measurement:
        index, data = self._build_index(name, scoring, adapted, clustered_adapted, classes), self.data
        return measure_index(
            index, data.enrolment_speakers, data.tests, data.test_speakers, top=1, breadth=1 / speed_up
        )

    def print_tables(self) -> None:
        max_classes, rows = self.class_counts[-1], []
        for title, name, adapted, reclustered in [
            ("un-adapt, k-means", "kmeans", False, False),
            ("un-adapt, GMM", "gmm", False, False),
            ("adapt-m, GMM", "gmm", True, False),
            ("adapt, GMM", "gmm", True, True),
            ("adapt, k-means", "kmeans", True, True),
        ]:
            measurements = [self.measure_setting("exact", 1, adapted, adapted, max_classes)]
            measurements += [
                self.measure_setting(name, speed_up, adapted, reclustered, max_classes) for speed_up in _TABLE_SPEED_UPS
            ]
            rows.append([title, *(f"{100 * measurement.detection.eer:.2f}" for measurement in measurements)])
        rows.append(["last row: trials", *(f"{measurement.speed_up:,.0f}×" for measurement in measurements)])
        rows.append(
            [
                "last row: time",
                *(f"{measurements[0].milliseconds / measurement.milliseconds:.1f}×" for measurement in measurements),
            ]
        )
        header = ["speed-up asked for", "none", *(f"{n:,}×" for n in _TABLE_SPEED_UPS)]
        print_table(f"Table 1 ({self.data.label}): EER in %, {max_classes:,} classes", header, rows)
        rows = [
            [
                f"{n}×",
                *(
                    f"{100 * self.measure_setting(name, n, False, False, max_classes, 'cosine').detection.eer:.2f}"
                    for name in ("rplsh", "kmeans")
                ),
            ]
            for n in (100, 20)
        ]
        print_table(f"Table 2 ({self.data.label}): EER in %, cosine scoring", ["speed-up", "rplsh", "k-means"], rows)

    def plot_curves(self, axes: Axes) -> None:
        min_classes, mid_classes, max_classes = self.class_counts
        curves = [("gmm", False, n) for n in (min_classes, mid_classes, max_classes)] + [
            ("kmeans", False, n) for n in (min_classes, max_classes)
        ]
        for name, adapted, classes in [*curves, ("gmm", True, max_classes), ("kmeans", True, max_classes)]:
            measurements = [self.measure_setting("exact", 1, adapted, adapted, max_classes)]
            measurements += [self.measure_setting(name, n, adapted, adapted, classes) for n in _FIGURE_SPEED_UPS]
            label = f"{'adapted' if adapted else 'unadapted'} {name}, {classes:,} classes"
            style = ("o" if name == "gmm" else "s") + ("-" if adapted else "--")
            points = [(measurement.speed_up, 100 * measurement.detection.eer) for measurement in measurements]
            axes.semilogx(*zip(*points, strict=True), style, label=label, markersize=4, linewidth=1.2)
        axes.set(title=self.data.label.capitalize(), xlabel="Speed-up in trials", ylabel="EER (%)", ylim=(0, None))
        axes.xaxis.set_major_formatter("{x:,.0f}×")
        axes.grid(color="#eee")
        axes.legend(fontsize="small")


def run_experiments(speech: Path, figure_path: Path) -> None:
    figure = Figure((11, 4.5), layout="constrained")
    for axes, data in zip(
        figure.subplots(1, 2),
        (mismatch_data.load_real_experiment(speech), mismatch_data.simulate_experiment()),
        strict=True,
    ):
        evaluation = Evaluation.from_experiment(data)
        evaluation.print_tables()
        evaluation.plot_curves(axes)
    figure.savefig(figure_path, dpi=100)
    print(f"\nFigure 1 is in {figure_path}")

"""What adversarial training buys the perceptron on URL at L2 0.5, and what it costs in processor time."""

import time

from advbook import tabular
from advbook.audits.classifier.comparison import STANDARD
from advbook.data.datasets.phishing import load_phishing
from advbook.studies import results
from advbook.studies.defences.tabular_defences import CHOSEN, DEFENCES, TARGET
from advbook.studies.run import Run
from advbook.studies.tabular.cases import Case
from advbook.tabular.training.fitting import STEPS, VALID_STEPS


def test_the_stored_study_reaches_the_target(report):
    line = results.read("url_defences").set_index(["defence", "effort"]).loc[CHOSEN, 10]
    report(f"{CHOSEN}: accuracy on all test rows, %", line["accuracy"], at_least=TARGET[0])
    report(
        f"{CHOSEN}: robust accuracy at ten times the effort, %", line["robust_accuracy"], at_least=TARGET[1]
    )


def test_cost(report, data_dir):
    case = Case(load_phishing(data_dir), Run("paper"))

    def seconds(defence, steps=None):
        start = time.process_time()
        tabular.fit(*case.training, case.schema, adversary=DEFENCES[defence], steps=steps, device="cpu")
        return time.process_time() - start

    seconds(CHOSEN, steps=5)  # warms up
    standard = sorted(seconds(STANDARD) for _ in range(3))[1]
    ratios = {defence: seconds(defence) / standard for defence in DEFENCES if defence != STANDARD}
    for defence, ratio in ratios.items():
        report(f"{defence}: training time over the standard's", ratio, at_most=15)
    what = f"{CHOSEN}: the same for one batch (it takes {VALID_STEPS:,}, and the standard {STEPS:,})"
    report(what, ratios[CHOSEN] * STEPS / VALID_STEPS)

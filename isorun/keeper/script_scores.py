"""Gathers a command's numbers from what it printed and from its metrics.json."""

from __future__ import annotations

from isorun.core.protocol import Spec
from isorun.job.scores.choose_epoch import label
from isorun.job.scores.copies import Warn
from isorun.job.scores.fits import FitLog
from isorun.job.scores.settle import Given
from isorun.keeper import scrape_metrics
from isorun.keeper.scrape_metrics import Scraper

# With fewer epochs, a metric that is printed as often as there are epochs may be so by chance.
_MIN_EPOCHS = 3


def of_command(spec: Spec, log: FitLog, scraper: Scraper, warn: Warn) -> tuple[FitLog, Given]:
    """For a command that isorun could not watch from inside, Keras's own lines take the place of `log`."""
    try:
        written, lists = scrape_metrics.in_file(spec.dir, spec.objectives)
    except ValueError as error:
        written, lists = {}, set()
        message = f"{scrape_metrics.METRICS_FILE} is left out, as it cannot be read as JSON: {error}"
        warn("ignored_metric", message)
    logged, doubt, keras = (scraper.from_keras - written.keys()) | lists, None, scraper.keras
    if not log.trained() and (epoch := keras.final_epoch()):
        log, epoch.fit.held = keras.log, epoch
        if keras.restored is None and (keras.stopped_early or keras.saved_best or spec.keeps_best):
            doubt = (
                f"the scores are those of {label(log, epoch)}, the last, as isorun cannot see which "
                "weights this command saved. To score others, evaluate them and print the result last, "
                "or give EarlyStopping verbose=1"
            )
    trained = log.trained()
    for name, series in scraper.series.items():
        # A callback of the script's has printed this once for each epoch.
        if name not in logged and name not in written and len(series) == len(trained) >= _MIN_EPOCHS:
            logged.add(name)
            for each, value in zip(trained, series, strict=True):
                each.reported[name] = value
    return log, Given(scraper.metrics | written, logged, doubt, written.keys() - lists)
